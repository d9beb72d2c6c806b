#!/bin/sh
# Cargo runs rustc through this. It adds libFuzzer's coverage counters to our crates alone:
# RUSTFLAGS would add them to Arrow as well, and send the fuzzer exploring that.
case "$CARGO_PKG_NAME" in
datafusion-pipes-*)
    exec "$@" -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
    ;;
*) exec "$@" ;;
esac
