"""Reach a bucket on S3, or on a service that speaks its protocol."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from botocore import exceptions as boto
from s3fs import S3FileSystem

from chainflow.connections.file_servers import base
from chainflow.connections.file_servers.base import (
    FileServer,
    FileServerError,
    FolderListing,
    RemoteFile,
    ServerUnreachable,
)
from chainflow.protocols.file_urls import FileUrl

_BLOCK, _MOST_PARTS = 8 * 2**20, 10_000
# The library times silence only while it reads, so each request also has a limit as a whole.
_REQUEST_SECONDS = 600
_PASSING_CODES = ("RequestTimeout", "SlowDown", "429")
_LOST = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, aiohttp.ClientError)
_KEYS_ADVICE = "Give the keys under 'file_servers' in chainflow.yaml, or in the AWS_* variables."


class S3Server(FileServer):
    """Asks the server every time, so that no cached listing hides a new file."""

    def __init__(self, url: FileUrl, options: Mapping[str, str], root: Path) -> None:
        self._bucket = url.host
        self._fs = S3FileSystem(
            endpoint_url=options.get("endpoint"),
            key=options.get("access_key"),
            secret=options.get("secret_key"),
            token=options.get("session_token"),
            client_kwargs={"region_name": options.get("region")},
            config_kwargs={"retries": {"total_max_attempts": 2}},
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        # Our callers retry, and say so.
        self._fs.retries = 1
        self._fs.connect_timeout = self._fs.read_timeout = base.TIMEOUT_SECONDS

    def stat(self, path: str) -> RemoteFile | None:
        if path and not path.endswith("/"):
            with suppress(FileNotFoundError):
                found = self._call("head_object", Key=path)
                return _file(path, found["ContentLength"], found["LastModified"], found.get("ETag", ""))
        # Only a listing tells a missing bucket from a missing file.
        self._call("list_objects_v2", Prefix=path, MaxKeys=1)
        return None

    def listing(self, folder: str, start: str) -> FolderListing:
        found, query = FolderListing([], []), {"Prefix": folder + start, "Delimiter": "/"}
        while True:
            page = self._call("list_objects_v2", **query)
            found.folders.extend(each["Prefix"] for each in page.get("CommonPrefixes", ()))
            found.files.extend(
                _file(each["Key"], each["Size"], each["LastModified"], each.get("ETag", ""))
                for each in page.get("Contents", ())
                if not each["Key"].endswith("/")
            )
            if not page.get("IsTruncated"):
                return found
            query["ContinuationToken"] = page["NextContinuationToken"]

    def blocks(self, file: RemoteFile) -> Iterator[bytes]:
        for start in range(0, file.size, _BLOCK):
            end = min(start + _BLOCK, file.size)
            yield self._fs.cat_file(
                f"{self._bucket}/{file.path}", start=start, end=end, timeout=_REQUEST_SECONDS
            )

    def upload(self, source: Path, path: str, work_id: str) -> None:
        size = source.stat().st_size
        with source.open("rb") as stream:
            if size <= _BLOCK:
                self._call("put_object", Key=path, Body=stream.read())
            else:
                part_size = max(_BLOCK, size // _MOST_PARTS + 1)
                self._upload_in_parts(path, iter(partial(stream.read, part_size), b""))

    def explain(self, error: BaseException) -> FileServerError | None:
        if isinstance(answer := error.__cause__ or error, boto.ClientError):
            code, message = (answer.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
            status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            said = f"the server says {code}: {message.removesuffix('.')}."
            if status >= 500 or code in _PASSING_CODES:
                return ServerUnreachable(said)
            advice = " Check the keys, and that they may list the bucket and use its files."
            return FileServerError(said + advice * (status == 403))
        if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
            return FileServerError(f"there are no credentials for it. {_KEYS_ADVICE}")
        if isinstance(error, (*_LOST, ConnectionError, TimeoutError)) and not isinstance(
            error, boto.SSLError
        ):
            return ServerUnreachable(f"the server does not answer: {str(error) or 'timed out'}.")
        if isinstance(error, boto.BotoCoreError | ValueError):
            return FileServerError(f"{' '.join(str(error).split()).removesuffix('.')}.")
        return None

    def _upload_in_parts(self, path: str, parts: Iterator[bytes]) -> None:
        upload = {"Key": path, "UploadId": self._call("create_multipart_upload", Key=path)["UploadId"]}
        try:
            sent = [
                {
                    "PartNumber": n,
                    "ETag": self._call("upload_part", PartNumber=n, Body=part, **upload)["ETag"],
                }
                for n, part in enumerate(parts, 1)
            ]
            self._call("complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload)
        except BaseException:
            with suppress(Exception):
                self._call("abort_multipart_upload", **upload)
            raise

    def _call(self, method: str, **arguments: Any) -> Any:
        answer = self._fs.call_s3(method, Bucket=self._bucket, timeout=_REQUEST_SECONDS, **arguments)
        self.has_answered = True
        return answer


def _file(path: str, size: int, modified: datetime, etag: str) -> RemoteFile:
    # Times come in whole seconds. Below that, the ETag tells two versions of the same second apart.
    return RemoteFile(path, size, int(modified.timestamp()) * 10**9 + zlib.crc32(etag.encode()) % 10**9)
