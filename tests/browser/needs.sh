# shellcheck shell=bash
debian chromium chromium-driver git
