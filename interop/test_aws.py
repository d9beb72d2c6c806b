"""Has moto judge dfpipe's signatures, for S3 and for a REST catalog that stands in for Glue's or S3 Tables'."""

import hashlib
import http.client
import json
import logging
import os
import unittest
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from unittest.mock import patch
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import boto3
from moto import settings
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.iam.access_control import IAMRequest
from moto.server import ThreadedMotoServer
from moto.sts.responses import TokenResponse
from warehouse import ProgramTest, needs_services
from werkzeug.exceptions import HTTPException

ARN = f"arn:aws:s3tables:us-east-1:{DEFAULT_ACCOUNT_ID}:bucket/made-up"
PREFIX = quote(ARN, safe="")
ALLOW_ALL = json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]})


class Front(ThreadingHTTPServer):
    """moto has no Iceberg endpoint. This passes the requests whose signatures moto accepts on to a real catalog."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.scopes: set[tuple[str, ...]] = set()
        self.defaults = {"prefix": PREFIX}


class Relay(BaseHTTPRequestHandler):
    server: Front

    def is_signed(self, body: bytes) -> bool:
        # moto takes the query's encoding and a declared hash of the body on trust, which AWS does not.
        url, digest = urlsplit(self.path), hashlib.sha256(body).hexdigest()
        path = f"{url.path}?{urlencode(parse_qsl(url.query, keep_blank_values=True), quote_via=quote)}"
        headers = {name.title(): value for name, value in self.headers.items()}
        if "Credential=" not in headers.get("Authorization", ""):
            return False
        self.server.scopes.add(tuple(headers["Authorization"].split("/")[2:4]))
        try:
            IAMRequest(DEFAULT_ACCOUNT_ID, self.command, path, {}, body, headers, "Any").check_signature()
        except HTTPException:
            return False
        return headers.get("X-Amz-Content-Sha256", digest) == digest

    def answer(self, body: bytes) -> tuple[int, bytes]:
        if not self.is_signed(body):
            return 403, b'{"message": "The signature does not match"}'
        if self.path.startswith("/iceberg/v1/config"):
            return 200, json.dumps({"defaults": self.server.defaults, "overrides": {}}).encode()
        catalog = http.client.HTTPConnection(urlsplit(os.environ["TEST_REST_URI"]).netloc)
        path = self.path.replace(f"/iceberg/v1/{PREFIX}/", f"/v1/{os.environ['TEST_REST_PREFIX']}/")
        catalog.request(self.command, path, body, {"Content-Type": "application/json", "Connection": "close"})
        with catalog.getresponse() as reply:
            return reply.status, reply.read()

    def do_GET(self) -> None:
        status, body = self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_POST = do_DELETE = do_GET


class Container(BaseHTTPRequestHandler):
    """Hands out the keys of a container's role."""

    answers: ClassVar[list[tuple[int, dict[str, str]]]] = []

    def do_GET(self) -> None:
        status, body = self.answers.pop(0)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@needs_services
class Signatures(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        self.addCleanup(moto.stop)
        endpoint = self.endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        self.isolate_from_aws(endpoint)

        self.name, self.bucket = f"test_{uuid.uuid4().hex}", os.environ["TEST_REST_PREFIX"]
        iam = boto3.client("iam", "us-east-1", endpoint_url=endpoint)
        iam.create_user(UserName=self.name)
        iam.put_user_policy(UserName=self.name, PolicyName="all", PolicyDocument=ALLOW_ALL)
        key = iam.create_access_key(UserName=self.name)["AccessKey"]
        self.key_id, self.secret = key["AccessKeyId"], key["SecretAccessKey"]
        self.role = iam.create_role(RoleName=self.name, AssumeRolePolicyDocument=ALLOW_ALL)["Role"]["Arn"]
        iam.put_role_policy(RoleName=self.name, PolicyName="all", PolicyDocument=ALLOW_ALL)
        # The catalog puts its tables in a bucket of this name, so their files are signed for too.
        boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket=self.bucket)

        # From here on moto checks signatures. As at AWS, exchanging a web identity for keys needs none.
        self.enterContext(patch.object(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0))
        self.enterContext(patch.object(TokenResponse, "_authenticate_and_authorize_normal_action"))
        self.front = Front()
        self.uri = f"http://{self.start_stub(self.front)}/iceberg"

    def use_keys(self, secret: str) -> None:
        self.environment |= {"AWS_ACCESS_KEY_ID": self.key_id, "AWS_SECRET_ACCESS_KEY": secret}
        self.environment["AWS_REGION"] = "us-east-1"

    def use_profile(self, secret: str) -> None:
        keys = f"[loader]\naws_access_key_id = {self.key_id}\naws_secret_access_key = {secret}\n"
        self.environment |= {
            "AWS_PROFILE": "loader",
            "AWS_SHARED_CREDENTIALS_FILE": self.file("credentials", keys),
            "AWS_CONFIG_FILE": self.file("config", "[profile loader]\nregion = eu-west-1\n"),
        }

    def create_database(self, options: str) -> str:
        catalog = f"catalog = 'rest', uri = '{self.uri}', warehouse = '{ARN}'"
        return f"CREATE DATABASE prod WITH ({catalog}, sigv4 = 'true', {options})"

    def check_table(self, database: str) -> None:
        table = f"{database}.{self.name}.t"
        self.sql(f"CREATE SCHEMA {database}.{self.name}; CREATE TABLE {table} (id INT)")
        self.load(f"{table}-streaming", [{"id": 1}, {"id": 2}])
        self.assertEqual(self.sql(f"DELETE FROM {table} WHERE id = 1; SELECT id FROM {table}")[-1], (2,))
        self.sql(f"VACUUM {table} RETAIN 0 SECONDS; DROP TABLE {table}")

    def check_catalog(self, options: str, scope: tuple[str, str]) -> None:
        self.sql(self.create_database(options))
        self.check_table("prod")
        self.assertEqual(self.front.scopes, {scope})

    def test_a_catalog_with_keys_from_the_environment(self) -> None:
        self.use_keys(self.secret)
        self.check_catalog("signing_name = 'glue', signing_region = 'us-west-2'", ("us-west-2", "glue"))

    def test_a_catalog_with_keys_and_region_from_a_profile(self) -> None:
        self.use_profile(self.secret)
        self.check_catalog("signing_name = 's3tables'", ("eu-west-1", "s3tables"))

    def test_a_catalog_with_a_web_identity(self) -> None:
        token = self.file("token", "a-made-up-identity")
        self.environment |= {"AWS_ROLE_ARN": self.role, "AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_REGION": "us-east-2"}
        self.check_catalog("signing_name = 'glue'", ("us-east-2", "glue"))

    def test_a_catalog_that_vends_no_keys_says_where_its_store_is_and_how_it_encrypts(self) -> None:
        self.use_keys(self.secret)
        # The environment names a server that is no store.
        self.environment["AWS_ENDPOINT_URL"] = self.uri
        self.front.defaults |= {"s3.endpoint": self.endpoint, "s3.sse.type": "s3"}
        self.sql(self.create_database("signing_name = 'glue'"))
        table = f"prod.{self.name}.t"
        self.sql(f"CREATE SCHEMA prod.{self.name}; CREATE TABLE {table} (id INT); INSERT INTO {table} VALUES (1)")

        keys = {"aws_access_key_id": self.key_id, "aws_secret_access_key": self.secret}
        s3 = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)
        files = s3.list_objects_v2(Bucket=self.bucket)["Contents"]
        ciphers = [s3.head_object(Bucket=self.bucket, Key=file["Key"]).get("ServerSideEncryption") for file in files]
        self.assertEqual(ciphers, ["AES256"] * 3)

    def test_an_identity_that_fails_does_not_become_the_containers(self) -> None:
        container = ThreadingHTTPServer(("127.0.0.1", 0), Container)
        sts = boto3.client("sts", "us-east-1", endpoint_url=self.endpoint)
        keys = sts.assume_role(RoleArn=self.role, RoleSessionName="container")["Credentials"]
        keys |= {"Token": keys.pop("SessionToken"), "Expiration": keys["Expiration"].isoformat()}
        self.enterContext(patch.object(Container, "answers", [(503, {}), (200, keys)]))
        self.environment |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{self.start_stub(container)}/keys"}
        own = self.environment | {"AWS_REGION": "us-east-1"}
        identity = {"AWS_ROLE_ARN": self.role, "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.folder / "missing")}
        self.flags = ["--warehouse", f"s3://{self.bucket}/{self.name}"]
        for wrong, cause in [({"AWS_PROFILE": "mistyped"}, "mistyped does not exist"), (identity, "web identity")]:
            self.environment = own | wrong
            self.assertIn(cause, self.error("SHOW TABLES"))
        self.assertEqual(len(Container.answers), 2)

        # The container's own outage is waited out.
        self.environment = own
        self.sql("SHOW TABLES")
        self.assertEqual(Container.answers, [])

    def test_a_catalog_refuses_a_wrong_secret(self) -> None:
        self.use_keys("hush")
        error = self.error(self.create_database("signing_name = 'glue'"))
        self.assertIn("403", error)
        self.assertNotIn("hush", error)
        self.assertEqual(self.front.scopes, {("us-east-1", "glue")})

    def test_a_warehouse_with_keys_from_the_environment(self) -> None:
        self.flags = ["--warehouse", f"s3://{self.bucket}/{self.name}"]
        self.use_keys(self.secret)
        self.check_table("lake")

    def test_a_warehouse_with_keys_from_a_profile(self) -> None:
        self.flags = ["--warehouse", f"s3://{self.bucket}/{self.name}"]
        self.use_profile(self.secret)
        self.check_table("lake")

        self.use_profile("hush")
        error = self.error("SHOW TABLES")
        self.assertIn("403", error)
        self.assertNotIn("hush", error)


if __name__ == "__main__":
    unittest.main()
