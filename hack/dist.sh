#!/usr/bin/env bash
# Builds what a release consists of.
#
#   dist.sh all VERSION OS/ARCH...   fill build/dist/out. The VERSION dev stands for the chart's own with -dev
#   dist.sh root VERSION ARCH DIR    put gpufrac's own files of the image under DIR
set -euo pipefail

cd "$(dirname "$0")/.."
PATH=$PWD/build/tools/bin:$PATH
WORK=build/dist
OUT=$WORK/out
export CGO_CFLAGS=${CGO_CFLAGS:--O2 -g -Wno-deprecated-declarations}

die() { echo "dist.sh: $*" >&2 && exit 1; }

# A chart's version is SemVer. An image's tag cannot have its +build, and a label has at most 63 characters and ends in no hyphen.
check_version() {
	local LC_ALL=C number='(0|[1-9][0-9]{0,8})'
	local word="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
	[[ $VERSION =~ ^v?$number\.$number\.$number(-$word(\.$word)*)?$ && $VERSION != *- && ${#VERSION} -le 63 ]] ||
		die "VERSION=$VERSION cannot be a chart's version, an image's tag and a label; use such as 1.2.3 or 1.2.3-rc.1, of at most 63 characters"
}

foreign() { [[ $1 != "$(go env GOHOSTARCH)" ]]; }

# compiler ARCH
compiler() {
	foreign "$1" || { echo "${CC:-cc}" && return; }
	case $1 in
	amd64) echo x86_64-linux-gnu-gcc ;;
	arm64) echo aarch64-linux-gnu-gcc ;;
	*) die "the daemon builds for amd64 and arm64, not for $1" ;;
	esac
}

# programs BIN DOC PACKAGE...: build for GOOS and GOARCH into BIN, and put the licences into DOC.
programs() {
	local tags module dir file
	tags=$(sed -n 's/^TAGS := //p' Makefile)
	[[ $GOOS == linux ]] || tags=${tags%,netgo,osusergo} # other systems resolve names in their own way
	mkdir -p "$1" "$2"
	go build -tags "$tags" -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$1/" "${@:3}"
	cp LICENSE "$2/"
	go list -tags "$tags" -deps -f '{{if .Standard}}Go {{.Root}}{{else if not .Module.Main}}{{.Module.Path}} {{.Module.Dir}}{{end}}' "${@:3}" |
		sort -u | while read -r module dir; do
		for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
			[[ ! -f $file ]] || printf '==== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(<"$file")"
		done
	done >"$2/THIRD-PARTY"
}

# root ARCH DIR
root() {
	local cc out=$WORK/c-$1
	cc=$(compiler "$1")
	GOOS=linux GOARCH=$1 CGO_ENABLED=1 CC=$cc programs "$2/usr/bin" "$2/usr/share/doc/gpufrac" ./cmd/gpufrac ./cmd/gpufrac-node
	GOOS=linux GOARCH=$1 make --silent interposer OUT="$out" CC="$cc" CFLAGS="-O2 -g -ffile-prefix-map=$PWD=."
	install -D -t "$2/usr/lib/gpufrac" "$out"/interposer/{*.so,trial,hook}
}

# image ARCH
image() {
	local dir=$WORK/root-$1 libc='' label=org.opencontainers.image
	root "$1" "$dir"
	if foreign "$1"; then libc=$(dirname "$("$(compiler "$1")" -print-file-name=libc.so.6)"); fi
	go run ./hack/image -o "$OUT/gpufrac-image-$VERSION-linux-$1.tar" -tag "localhost/gpufrac:$VERSION" -arch "$1" -libc "$libc" \
		-label "$label.title=gpufrac" -label "$label.version=$VERSION" -label "$label.licenses=Apache-2.0" \
		-entrypoint gpufrac -copy "$dir=/" "$dir"/usr/bin/*
}

pack() { tar --owner 0 --group 0 --numeric-owner --sort name --mode go=rX -czf "$@"; }

# plugin OS ARCH
plugin() {
	local dir=$WORK/plugin-$1-$2 archive=$OUT/kubectl-gpufrac-$VERSION-$1-$2
	GOOS=$1 GOARCH=$2 CGO_ENABLED=0 programs "$dir" "$dir" ./cmd/kubectl-gpufrac
	if [[ $1 == windows ]]; then
		zip -qjX "$archive.zip" "$dir"/*
	else
		pack "$archive.tar.gz" -C "$dir" kubectl-gpufrac LICENSE THIRD-PARTY
	fi
}

chart() {
	cp -r deployments/chart "$WORK/chart"
	cp LICENSE "$WORK/chart/"
	helm package "$WORK/chart" --version "$VERSION" --app-version "$VERSION" --destination "$OUT" >/dev/null
	helm template gpufrac "$OUT/gpufrac-$VERSION.tgz" --namespace gpufrac --no-hooks | cat deployments/namespace.yaml - >"$OUT/gpufrac-$VERSION.yaml"
}

# all OS/ARCH...
all() {
	local platform
	[[ $VERSION != dev ]] || VERSION=$(sed -n 's/^version: //p' deployments/chart/Chart.yaml)-dev
	check_version
	(($#)) || die "PLATFORMS is empty"
	for platform; do
		[[ $platform =~ ^(linux|darwin|windows)/(amd64|arm64)$ ]] ||
			die "PLATFORMS has $platform; name linux, darwin or windows, and amd64 or arm64, as in linux/amd64"
		if [[ $platform == linux/* ]] && foreign "${platform#*/}"; then hack/tools.sh "${platform#*/}"; fi
		if [[ $platform == windows/* ]]; then hack/tools.sh zip; fi
	done
	hack/tools.sh helm

	rm -rf "$WORK"
	mkdir -p "$OUT"
	chart
	pack "$OUT/gpufrac-docs-$VERSION.tar.gz" README.md LICENSE docs deployments/{chart/values.yaml,examples,values}
	cp LICENSE "$OUT/"
	for platform; do
		echo "dist.sh: building for $platform"
		plugin "${platform%/*}" "${platform#*/}"
		if [[ $platform == linux/* ]]; then image "${platform#*/}"; fi
	done
	(cd "$OUT" && sha256sum -- *) >"$WORK/SHA256SUMS"
	mv "$WORK/SHA256SUMS" "$OUT/"
}

VERSION=${2:-}
case ${1:-} in
all) all "${@:3}" ;;
root) root "$3" "$4" ;;
*) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
