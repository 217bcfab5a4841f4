#!/usr/bin/env bash
# Splits an installation into Debian packages: one for each shared library, libpeal-dev and peal-tools.
set -euo pipefail
source runtime/package/source.sh
umask 022

if ! command -v dpkg-shlibdeps >/dev/null; then
	echo "make deb: dpkg-shlibdeps is missing; install dpkg-dev" >&2
	exit 1
fi

SOURCE_DATE_EPOCH=$(source_epoch)
export SOURCE_DATE_EPOCH
major=${VERSION%%.*}
maintainer="${DEBFULLNAME:-peal maintainers} <${DEBEMAIL:-maintainers@peal.invalid}>"
architecture=$(dpkg --print-architecture)
lib=usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# dpkg-shlibdeps finds one package's libraries for another only in this layout.
trees=$scratch/debian

# take PACKAGE PATTERN...: moves files from the installation into a package.
take() {
	mkdir -p "$trees/$1/DEBIAN"
	# shellcheck disable=SC2068 # They are patterns.
	(cd "$trees/libpeal-dev" && cp --archive --parents ${@:2} "../$1" && rm -r ${@:2})
}

split_library() {
	local package=lib$1$major

	take "$package" "$lib/lib$1.so.*"
	echo "lib$1 $major $package (>= $VERSION)" >"$trees/$package/DEBIAN/shlibs"
	echo "activate-noawait ldconfig" >"$trees/$package/DEBIAN/triggers"
}

# strip_and_list_needs PACKAGE FOLDER: prints the packages that its programs or libraries link with.
strip_and_list_needs() {
	local files

	mapfile -t files < <(find "$trees/$1/$2" -type f)
	strip --strip-unneeded --remove-section=.comment "${files[@]}"
	(cd "$scratch" && dpkg-shlibdeps -O --warnings=0 "${files[@]}") | sed 's/^shlibs:Depends=//'
}

write_documents() {
	local folder=$trees/$1/usr/share/doc/$1

	mkdir -p "$folder"
	cat >"$folder/copyright" <<-END
		Copyright $(date --utc --date="@$SOURCE_DATE_EPOCH" +%Y) the authors of peal.
		Licensed under the Apache License, version 2.0: see /usr/share/common-licenses/Apache-2.0.
	END
	printf 'peal (%s) unstable; urgency=medium\n\n  * Built from peal %s.\n\n -- %s  %s\n' "$VERSION" "$VERSION" \
		"$maintainer" "$(date --utc --rfc-email --date="@$SOURCE_DATE_EPOCH")" | gzip -9n >"$folder/changelog.gz"
}

# build PACKAGE SECTION DEPENDS CONTENTS
build() {
	local tree=$trees/$1 package=$BUILD/$1_${VERSION}_$architecture.deb

	write_documents "$1"
	find "$tree" -type d -empty -delete
	mkdir -p "$tree/DEBIAN"
	(cd "$tree" && find usr -type f | LC_ALL=C sort | xargs md5sum) >"$tree/DEBIAN/md5sums"
	cat >"$tree/DEBIAN/control" <<-END
		Package: $1
		Source: peal
		Version: $VERSION
		Architecture: $architecture
		Maintainer: $maintainer
		Installed-Size: $(du --summarize --apparent-size --block-size=1K "$tree/usr" | cut -f1)
		Depends: $3
		Section: $2
		Priority: optional
		Description: lock-free RDMA polling runtime - $4
		 With peal, many threads do RDMA without a lock: they hand work to pinned
		 pollers through wait-free rings. The same program runs over shared memory,
		 over libibverbs, and over a direct mlx5 path.
	END
	dpkg-deb --root-owner-group --build "$tree" "$package" >/dev/null
	echo "$package"
}

DESTDIR=$trees/libpeal-dev PREFIX=/usr LIBDIR=/$lib MANDIR=/usr/share/man \
	runtime/package/install.sh install >/dev/null
touch "$trees/control"
gzip -9n "$trees"/libpeal-dev/usr/share/man/*/*
strip --strip-debug --remove-section=.comment --enable-deterministic-archives "$trees/libpeal-dev/$lib"/*.a
take peal-tools usr/bin usr/share/man/man1
for name in peal $COMPANIONS; do
	split_library "$name"
done

libraries=
for name in peal $COMPANIONS; do
	needs=$(strip_and_list_needs "lib$name$major" "$lib")
	build "lib$name$major" libs "$needs" "lib$name shared library"
	libraries+="lib$name$major (= $VERSION), "
done
needs=$(strip_and_list_needs peal-tools usr/bin)
build peal-tools net "$needs" "benchmark and host check"
# The static library is linked with these.
build libpeal-dev libdevel "${libraries}libibverbs-dev, librdmacm-dev, liburcu-dev, libhwloc-dev, libinih-dev, libsodium-dev" \
	"development files"
