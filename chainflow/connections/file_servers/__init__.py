"""Reach files on S3 and SFTP servers. The libraries for each are extras, imported only when it is used."""
