# shellcheck shell=bash
debian wrk

# Unpacked and not installed, since installing it starts a server on port 80.
if [ ! -x "$SHEAF_TEST_TOOLS/nginx/usr/sbin/nginx" ]; then
    debian libcrypt1 libpcre2-8-0 zlib1g
    mkdir -p "$SHEAF_TEST_TOOLS/nginx"
    (cd "$SHEAF_TEST_TOOLS/nginx" && apt-get download -qq nginx && dpkg -x nginx_*.deb . && rm nginx_*.deb)
fi
export PATH=$SHEAF_TEST_TOOLS/nginx/usr/sbin:$PATH
