#!/bin/sh
# Runs the review workflow with grpcurl, through reflection and with no proto files.
# Run `waypost put examples/review.json` first, with WAYPOST_KEY set.
set -eu
address=${WAYPOST_ADDRESS:-127.0.0.1:50051}

# grpcurl fills in the variable itself, which keeps the key out of `ps`.
call() {
    grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${WAYPOST_KEY}' -d "$2" "$address" "waypost.v1.$1"
}

# Reflection and health need no key.
grpcurl -plaintext "$address" list
grpcurl -plaintext "$address" describe waypost.v1.StepRequest
grpcurl -plaintext "$address" grpc.health.v1.Health/Check

started=$(call SessionService/Start '{"workflow": "review", "input_json": "{\"change\": \"the login fix\"}"}')
printf '%s\n' "$started"

# The first id in the reply is the execution's, and the second is its step's.
set -- $(printf '%s\n' "$started" | sed -n 's/^ *"id": "\(.*\)",$/\1/p')
execution=$1 step=$2

call SessionService/Step '{
    "execution_id": "'"$execution"'",
    "step_id": "'"$step"'",
    "input_json": "{\"approved\": true}"
}'
call SessionService/Watch '{"execution_id": "'"$execution"'"}'
