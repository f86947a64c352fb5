#!/bin/sh
# Writes the stubs to gen/. It needs shiftboss, protoc, protoc-gen-go and protoc-gen-go-grpc.
set -eu
shiftboss protos protos --go-prefix example/gen
mkdir -p gen
protoc -Iprotos --go_out=paths=source_relative:gen --go-grpc_out=paths=source_relative:gen \
  protos/shiftboss/*/v1/*.proto
