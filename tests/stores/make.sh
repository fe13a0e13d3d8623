#!/usr/bin/env bash
# Makes a store file with a finished run, two waiting runs and a conversation.
# Usage: make.sh CALLBOARD_BINARY NEW_FILE
set -euo pipefail
binary=$(realpath "$1")
target=$(realpath -m "$2")
[[ ! -e $target ]] || { echo "$target exists, and a fixture is never made again" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Scripts stand in for the model and the tools, so that no address is ever called.
# The approvals stay open for 31 years, since deadlines are absolute.
cat > desk.yaml <<'END'
workflowId: desk
nodes:
  - nodeId: agent
    type: AGENT
    config:
      provider: ollama
      model: any
      prompt: "${payload.message}"
      memory: { sessionId: "${payload.sessionId}" }
      servers:
        shop: { url: "http://127.0.0.1/mcp", requireApproval: [refund], approvalTimeoutSeconds: 1000000000 }
END
cat > machine.yaml <<'END'
workflowId: machine
nodes:
  - { nodeId: agent, type: LLM_CALL, config: { provider: ollama, model: any, prompt: Hello } }
  - { nodeId: ask, type: ASK_INPUT, config: { prompt: "Go on?", ttlSeconds: 1000000000 } }
steps:
  - states: ["0", end]
    actions: [{ actor: agent, method: call }, { actor: ask, method: call }]
END
cat > hello.yaml <<'END'
replies: { agent: [Hello Ann.] }
tools: { refund: refunded order 7 }
END
cat > refund.yaml <<'END'
replies: { agent: [{ toolCalls: [{ tool: refund, arguments: { order: 7 } }] }, Refunded.] }
tools: { refund: refunded order 7 }
END

# A run keeps the retention that it was started with, and the finished one must outlast the tests.
echo 'store.retention = "100years"' > callboard.toml

expect() {
  local code=0
  "$binary" run "${@:2}" --store store.db < /dev/null || code=$?
  [[ $code == "$1" ]]
}
expect 0 desk.yaml --script hello.yaml --session ann -m "Hello"
expect 3 desk.yaml --script refund.yaml --session ann -m "Refund order 7"
expect 3 machine.yaml --script hello.yaml

# Folds the write-ahead log in, and changes nothing else.
python3 -c 'import sqlite3; sqlite3.connect("store.db").execute("PRAGMA wal_checkpoint(TRUNCATE)")'
install -m 644 store.db "$target"
