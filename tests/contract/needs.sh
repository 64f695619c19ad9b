# shellcheck shell=bash
debian iproute2 python3-venv util-linux
schemathesis=$SHEAF_TEST_TOOLS/schemathesis-4.32.5
if [ ! -x "$schemathesis/bin/schemathesis" ]; then
    python3 -m venv "$schemathesis"
    "$schemathesis/bin/pip" install -q schemathesis==4.32.5
fi
export PATH=$schemathesis/bin:$PATH:/usr/sbin
