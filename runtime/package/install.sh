#!/bin/sh
# usage: install.sh install|uninstall
# Both walk the one list of files at the end, so that they cannot disagree. package.mk sets the variables.
set -eu

action=$1
major=${VERSION%%.*}
here=runtime/package

for place in "$PREFIX" "$LIBDIR" "$MANDIR"; do
	case $place in
	*[[:space:]\|\&\\\"\$\#\;]* | [!/]*)
		echo "make $action: '$place' must be an absolute path without spaces or any of |&\\\"\$#;" >&2
		exit 2
		;;
	esac
done

# put MODE FOLDER FILE...
put() {
	mode=$1 folder=$DESTDIR$2
	shift 2
	if [ "$action" = install ]; then
		(umask 022 && mkdir -p "$folder")
		install -m "$mode" "$@" "$folder"
	else
		for file; do rm -f "$folder/${file##*/}"; done
	fi
}

# put_link TARGET NAME
put_link() {
	rm -f "$DESTDIR$LIBDIR/$2"
	[ "$action" != install ] || ln -s "$1" "$DESTDIR$LIBDIR/$2"
}

# put_filled FOLDER TEMPLATE FILE_NAME
put_filled() {
	sed "s|@PREFIX@|$PREFIX|; s|@LIBDIR@|$LIBDIR|; s|@VERSION@|$VERSION|; s|@MAJOR@|$major|; s|@NAME@|${3%.*}|
		s|@LIBS@|$PEAL_LIBS|; s|@COMPANIONS@|$COMPANIONS|
		s|@LIBDIR_TO_PREFIX@|$(realpath -m --relative-to="$DESTDIR$LIBDIR" "$DESTDIR$PREFIX/")|" \
		"$here/$2" >"$scratch/$3"
	put 644 "$1" "$scratch/$3"
}

put_library() {
	put 644 "$LIBDIR" "$BUILD/lib/lib$1.so.$VERSION"
	if [ "$action" = uninstall ] || [ -e "$BUILD/lib/lib$1.a" ]; then
		put 644 "$LIBDIR" "$BUILD/lib/lib$1.a"
	fi
	put_link "lib$1.so.$VERSION" "lib$1.so.$major"
	put_link "lib$1.so.$major" "lib$1.so"
}

# Uninstalling needs no build, so it takes the pages that it finds installed.
put_pages() {
	from=$BUILD/man
	[ "$action" = install ] || from=$DESTDIR$MANDIR
	for tool in $TOOLS; do
		page=$from/man1/${tool##*/}.1
		[ ! -e "$page" ] || put 644 "$MANDIR/man1" "$page"
	done
	put 644 "$MANDIR/man3" "$from"/man3/peal_*.3
	put 644 "$MANDIR/man7" "$from/man7/peal.7"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# shellcheck disable=SC2086 # These are make's lists of words.
{
	put 755 "$PREFIX/bin" $TOOLS
	put 644 "$PREFIX/include/peal" $HEADERS
}
put 644 "$PREFIX/include" runtime/include/peal.h runtime/include/peal.hpp
put_library peal
put_filled "$LIBDIR/pkgconfig" peal.pc.in peal.pc
for name in $COMPANIONS; do
	put_library "$name"
	put_filled "$LIBDIR/pkgconfig" companion.pc.in "$name.pc"
done
put_filled "$LIBDIR/cmake/peal" peal-config.cmake.in peal-config.cmake
put_filled "$LIBDIR/cmake/peal" peal-config-version.cmake.in peal-config-version.cmake
put_pages

if [ "$action" = uninstall ]; then
	rmdir "$DESTDIR$PREFIX/include/peal" "$DESTDIR$LIBDIR/cmake/peal" 2>/dev/null || true
fi
# The loader finds a library in /usr/local/lib only through its cache.
if [ -z "$DESTDIR" ] && [ "$(id -u)" = 0 ] && [ -x /sbin/ldconfig ] &&
	/sbin/ldconfig -vNX 2>/dev/null | grep -q "^$LIBDIR:"; then
	/sbin/ldconfig
fi
echo "${action}ed peal $VERSION in $DESTDIR$PREFIX"
