"""The release version. It is stored in each database, so that views are never downgraded."""

VERSION = "0.4.0"
