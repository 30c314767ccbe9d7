#!/bin/bash
# libresident is small, exports only its C API, and needs only glibc.
set -euo pipefail
nm=$1 readelf=$2 library=$3/lib/libresident.so

set -x
test "$(stat -L -c %s "$library")" -lt $((1 << 20))
test "$("$nm" -D --defined-only "$library" | grep -c ' resident_acquire$')" = 1
test "$("$nm" -D --defined-only "$library" | grep -vc ' resident_')" = 0
test "$("$readelf" -d "$library" | grep NEEDED | grep -Evc 'lib(c|m|dl|pthread)\.so|ld-linux')" = 0
