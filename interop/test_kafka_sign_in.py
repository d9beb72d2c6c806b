"""Checks the OAUTHBEARER tokens that a pipeline shows to a stub broker. botocore judges those for MSK."""

import base64
import contextlib
import json
import struct
import unittest
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from warehouse import ProgramTest

METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 3, 17, 18, 36
UNSUPPORTED_SASL_MECHANISM, UNSUPPORTED_VERSION, SASL_AUTHENTICATION_FAILED = 33, 35, 58
VERSIONS = {METADATA: 1, SASL_HANDSHAKE: 1, API_VERSIONS: 0, SASL_AUTHENTICATE: 0}


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


class Broker(ThreadingTCPServer):
    """Speaks just enough of Kafka's protocol to be shown a token, which it keeps and refuses."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.tokens: list[str] = []


class Connection(StreamRequestHandler):
    server: Broker

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while request := self.rfile.read(int.from_bytes(self.rfile.read(4))):
                api, version, correlation, client_length = struct.unpack_from(">hh4sh", request)
                reply = correlation + self.answer(api, version, request[10 + client_length :])
                self.wfile.write(len(reply).to_bytes(4) + reply)

    def answer(self, api: int, version: int, body: bytes) -> bytes:
        if api == API_VERSIONS:
            ranges = b"".join(struct.pack(">hhh", key, 0, highest) for key, highest in VERSIONS.items())
            return struct.pack(">hi", UNSUPPORTED_VERSION if version else 0, len(VERSIONS)) + ranges
        if api == SASL_HANDSHAKE:
            mechanism = string("OAUTHBEARER")
            return struct.pack(">hi", 0 if body == mechanism else UNSUPPORTED_SASL_MECHANISM, 1) + mechanism
        self.server.tokens.append(body.split(b"\x01")[1].decode().removeprefix("auth=Bearer "))
        return struct.pack(">h", SASL_AUTHENTICATION_FAILED) + string("the stub lets nobody in") + bytes(4)


class Issuer(BaseHTTPRequestHandler):
    """An OAuth2 server with one client, which may name itself in the form or in a header."""

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        client = basic or f"{form.get('client_id')}:{form.get('client_secret')}"
        asked = (self.path, client, form.get("grant_type"), form.get("scope"))
        is_known = asked == ("/token", "loader:hush-secret", "client_credentials", "read write")
        token = {"access_token": "hush-issued", "token_type": "bearer", "expires_in": 3600}
        self.send_response_only(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(token if is_known else {"error": "invalid_client"}).encode())


class SigningIn(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.issuer = f"http://{self.start_stub(ThreadingHTTPServer(('127.0.0.1', 0), Issuer))}"
        self.isolate_from_aws(self.issuer)

    def define(self, options: str) -> None:
        self.sql(f"""CREATE SOURCE s (id INT) WITH (connector = 'kafka', format = 'json', topic = 't', {options});
            CREATE SINK k WITH (connector = 'iceberg', table = 't');
            CREATE STREAMING PIPELINE p WITH (start_paused = true) AS INSERT INTO k SELECT id FROM s""")

    def token_shown(self, options: str) -> str:
        """Every secret of these tests has "hush" in it."""
        broker = Broker()
        self.define(f"bootstrap_servers = '{self.start_stub(broker)}', security_protocol = 'sasl_plaintext', {options}")
        drain = self.dfpipe("drain", "p", exit_code=1)
        self.assertIn("the stub lets nobody in", drain.stderr)
        printed = drain.stdout + drain.stderr + self.dfpipe("-c", "DESCRIBE SOURCE s").stdout
        for secret in ["hush", *broker.tokens]:
            self.assertNotIn(secret, printed)
        return broker.tokens[0]

    def test_tls_looks_for_the_systems_authorities(self) -> None:
        self.environment = {name: value for name, value in self.environment.items() if not name.startswith("SSL_CERT")}
        self.environment["DFPIPE_LOG"] = "debug"
        closing = self.start_stub(ThreadingTCPServer(("127.0.0.1", 0), StreamRequestHandler))
        self.define(f"bootstrap_servers = '{closing}', security_protocol = 'ssl', 'properties.debug' = 'security'")
        self.assertIn("Setting default CA certificate location", self.dfpipe("drain", "p", exit_code=1).stderr)

    def test_a_token_from_a_file(self) -> None:
        path = self.file("token", "hush-token\n")
        self.assertEqual(self.token_shown(f"sasl_mechanism = 'OAUTHBEARER', token = 'file:{path}'"), "hush-token")

    def test_a_token_from_an_oauth2_server(self) -> None:
        self.environment["SECRET"] = "hush-secret"
        token = self.token_shown(f"""sasl_mechanism = 'OAUTHBEARER', oauth2_server_uri = '{self.issuer}/token',
            client_id = 'loader', client_secret = 'env:SECRET', scope = 'read write'""")
        self.assertEqual(token, "hush-issued")

    def test_msk_iam(self) -> None:
        keys = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "hush+/="}
        self.environment |= keys
        token = self.token_shown("sasl_mechanism = 'AWS_MSK_IAM', signing_region = 'us-east-1'")
        self.assertRegex(token, r"^[\w-]+$")
        url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
        query = dict(parse_qsl(url.query))
        self.assertTrue(query.pop("User-Agent"))
        signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
        self.assertLess(abs(datetime.now(UTC) - signed_at), timedelta(minutes=5))

        # The URL is only signed, never fetched.
        request = AWSRequest("GET", "https://kafka.us-east-1.amazonaws.com/?Action=kafka-cluster%3AConnect")
        with patch("botocore.auth.get_current_datetime", return_value=signed_at):
            SigV4QueryAuth(Credentials(*keys.values()), "kafka-cluster", "us-east-1", expires=900).add_auth(request)
        expected = urlsplit(request.url)
        self.assertEqual((url[:3], query), (expected[:3], dict(parse_qsl(expected.query))))


if __name__ == "__main__":
    unittest.main()
