"""An OpenID provider on loopback that can be told to get one thing wrong."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from flask import Flask, request
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, OctKey
from werkzeug.serving import make_server

CLIENT_ID, CLIENT_SECRET = "chainflow", "the-secret-of-the-client"


@cache
def key(name):
    return ECKey.generate_key("P-256", {"kid": "only"})


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


SIGNERS = {
    "right": lambda claims: jwt.encode({"alg": "ES256", "kid": "only"}, claims, key("right")),
    "another key": lambda claims: jwt.encode({"alg": "ES256", "kid": "only"}, claims, key("another")),
    "the client's secret": lambda claims: jwt.encode(
        {"alg": "HS256", "kid": "only"}, claims, OctKey.import_key(CLIENT_SECRET)
    ),
    "none": lambda claims: "".join(
        encoded(json.dumps(part).encode()) + "." for part in ({"alg": "none", "kid": "only"}, claims)
    ),
    "no token": lambda claims: None,
}


class Provider:
    def __init__(self):
        self.signer, self.configuration, self.userinfo, self.codes = "right", {}, {}, {}
        self.before_answering = lambda: None
        app = Flask(__name__)
        app.before_request(lambda: self.before_answering())
        app.get("/.well-known/openid-configuration")(self._configuration)
        app.post("/token")(self._token)
        app.get("/keys", endpoint="keys")(lambda: KeySet([key("right")]).as_dict(private=False))
        app.get("/userinfo", endpoint="userinfo")(lambda: {"sub": "1"} | self.userinfo)
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.issuer = f"http://127.0.0.1:{self.server.server_port}"

    @contextmanager
    def serving(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            self.stop()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def authorize(self, url, claims):
        """Stand in for the provider's pages. Returns what the browser would bring back. A claim of None is left out."""
        asked, code, now = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(8), int(time.time())
        usual = {"iss": self.issuer, "sub": "1", "aud": CLIENT_ID, "iat": now, "exp": now + 60}
        usual |= {"nonce": asked["nonce"], "email": "checker@example.com", "email_verified": True}
        self.codes[code] = (
            asked,
            {name: value for name, value in (usual | claims).items() if value is not None},
        )
        return {"code": code, "state": asked["state"]}

    def _configuration(self):
        paths = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
        return {
            "issuer": self.issuer,
            "id_token_signing_alg_values_supported": ["ES256", "HS256", "none"],
            "userinfo_endpoint": f"{self.issuer}/userinfo",
            **{name: f"{self.issuer}/{path}" for name, path in paths.items()},
            **self.configuration,
        }

    def _token(self):
        form, basic = request.form, request.authorization
        if self.configuration.get("token_endpoint_auth_methods_supported") == ["client_secret_post"]:
            client = form.get("client_id"), form.get("client_secret")
        else:
            client = basic.username, basic.password
        if client != (CLIENT_ID, CLIENT_SECRET):
            return {"error": "invalid_client"}, 401
        asked, claims = self.codes.pop(form["code"], ({}, {}))
        challenge = encoded(hashlib.sha256(form["code_verifier"].encode()).digest())
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge, form["redirect_uri"]):
            return {"error": "invalid_grant"}, 400
        token = SIGNERS[self.signer](claims)
        return {"access_token": "access", "token_type": "Bearer"} | ({"id_token": token} if token else {})
