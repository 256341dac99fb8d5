from tests.testing.crash.sharing import module_cluster, shared_cluster  # noqa: F401
