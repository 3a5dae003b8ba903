"""The `file_servers` of `chainflow.yaml` say how to reach the servers that files' URLs name."""

from typing import Annotated

from pydantic import AfterValidator, Field

from chainflow.definitions.fields import SecretReference
from chainflow.definitions.model import Mistake, Model
from chainflow.protocols.errors import BadInput
from chainflow.protocols.file_urls import read_file_url

_KEYS = {
    "s3": ("endpoint", "region", "access_key", "secret_key", "session_token"),
    "sftp": ("user", "password", "key_file", "passphrase", "known_hosts"),
}


def _check_endpoint(text: str) -> str:
    if "@" in text or not text.startswith(("https://", "http://", "${")):
        raise ValueError("an endpoint is a URL with no user or password, like https://minio.internal:9000.")
    return text


class FileServerSettings(Model):
    endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = Field(
        None, description="S3: the URL of a service other than Amazon's."
    )
    region: str | None = Field(None, description="S3: the bucket's region.")
    access_key: str | None = Field(None, description="S3: the id of the access key.")
    secret_key: SecretReference | None = Field(None, description="S3: ${NAME} or ${file:PATH}.")
    session_token: SecretReference | None = Field(
        None, description="S3, for temporary keys: ${NAME} or ${file:PATH}."
    )

    user: str | None = Field(None, description="SFTP: who logs in, if the URL does not say.")
    password: SecretReference | None = Field(None, description="SFTP: ${NAME} or ${file:PATH}.")
    key_file: str | None = Field(None, description="SFTP: the path of a private key, from the workspace.")
    passphrase: SecretReference | None = Field(
        None, description="SFTP, for the key: ${NAME} or ${file:PATH}."
    )
    known_hosts: str | None = Field(None, description="SFTP: the path of the file with the host's key.")


def _check_servers(servers: dict[str, FileServerSettings]) -> dict[str, FileServerSettings]:
    seen = set()
    for name, settings in servers.items():
        try:
            url = read_file_url(name)
        except BadInput as error:
            raise Mistake(str(error), name) from None
        if url is None or url.path:
            raise Mistake("name a server with no path, like s3://bucket or sftp://host:22.", name)
        if (url.address, url.user) in seen:
            raise Mistake(f"{name} is here already, in another spelling. Remove one.", name)
        seen.add((url.address, url.user))
        given, keys = settings.model_fields_set, _KEYS[url.scheme]
        if foreign := sorted(given.difference(keys)):
            message = f"an {url.scheme}:// server takes no '{foreign[0]}'. Its keys are: {', '.join(keys)}."
            raise Mistake(message, name, foreign[0])
        if len(given & {"access_key", "secret_key"}) == 1:
            raise Mistake("'access_key' and 'secret_key' go together. Give both, or neither.", name)
    return servers


FileServersSection = Annotated[dict[str, FileServerSettings], AfterValidator(_check_servers)]
