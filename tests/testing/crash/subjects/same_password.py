from polling import api

db, app = (api("GET", f"/api/v1/namespaces/default/secrets/{name}") for name in ("db", "app"))
if not db or db["data"] != app["data"]:
    raise SystemExit("the passwords differ")
