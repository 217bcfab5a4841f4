#!/usr/bin/env bash
# Makes the source tarball. The same sources give the same bytes, whoever makes it and whenever.
set -euo pipefail
source runtime/package/source.sh

tarball=$BUILD/peal-$VERSION.tar.gz
mkdir -p "$BUILD"
epoch=$(source_epoch)
source_files | tar --create --format=gnu --null --files-from=- --transform="s|^|peal-$VERSION/|S" \
	--owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$epoch" |
	gzip -9 --no-name >"$tarball.partial"
mv "$tarball.partial" "$tarball"
echo "$tarball"
