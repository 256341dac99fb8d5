"""A correct controller that holds a Lease, serves its own webhook, is slow, and writes its status at each reconcile."""

import json
import os
import ssl
import sys
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from polling import CONFIG_MAPS, SITE, api

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


class Admit(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": {"uid": review["request"]["uid"], "allowed": True}}).encode())


def serve_webhook():
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Admit)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = {
        "url": f"https://127.0.0.1:{server.server_port}",
        "caBundle": b64encode(authority.cert_pem.bytes()).decode(),
    }
    rule = {"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["sites"]}
    hook = {"name": "sites.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule]}
    hooks = {"webhooks": [hook | {"clientConfig": address}]}
    return api("PATCH", f"{HOOKS}/sites", hooks) or api("POST", HOOKS, {"metadata": {"name": "sites"}, **hooks})


def lead():
    me = {"spec": {"holderIdentity": str(os.getpid()), "leaseDurationSeconds": 3600}}
    while not api("POST", LEASES, {"metadata": {"name": "leader"}, **me}):
        if not api("GET", f"{LEASES}/leader")["spec"].get("holderIdentity"):
            return api("PATCH", f"{LEASES}/leader", me)
        time.sleep(0.1)
    return None


assert sys.argv[1] == os.environ["KUBECONFIG"]
lead()
serve_webhook()
while True:
    if site := api("GET", SITE):
        cache = site["spec"]["cache"]
        if cache and not api("GET", f"{CONFIG_MAPS}/cache"):
            time.sleep(float(os.environ["PAUSE"]))
            api("POST", CONFIG_MAPS, {"metadata": {"name": "cache"}})
        try:
            api("PATCH", SITE, {"status": {"phase": "Cached" if cache else "Plain"}})
        except OSError as error:
            print(error, flush=True)
    time.sleep(0.1)
