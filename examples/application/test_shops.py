from shops import shops

from reconciler.testing import render

SHOP = {"metadata": {"name": "acme"}, "spec": {"image": "example.com/shop:2"}}


def test_the_pods_get_the_image_and_the_generated_password():
    rendered = render(shops, SHOP)
    [secret], [deployment, service] = rendered["login"], rendered["web"]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "example.com/shop:2"
    assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
