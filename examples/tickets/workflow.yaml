# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: An agent mends a ticket, CI tests the patch, another agent reviews it, and a person approves the merge.

inputs:
  ticket: {type: string, pattern: "^T-[0-9]+$", description: The ticket's number}
  text: {type: string, description: What is wrong}
  patience: {type: string, default: 30m, description: How long CI may take}

entry: guard
nodes:
  - {id: guard, type: try, body: fix, finally: delete-branch}

  - id: fix
    type: agent-directive
    queue: coders
    directive: {$file: prompts/fix.md}
    attachments:
      patch: {description: The fix as a diff}
    next: push

  - {id: push, type: stage, stage: push, arguments: {vars: [ticket, patch]}, next: hand-over}

  # CI runs during the review. If it reports first, its signal is kept for the wait below.
  - id: hand-over
    type: materialize
    queue: reviewers
    basePath: work
    files:
      - {path: fix.diff, attachment: patch}
    next: review

  - id: review
    type: agent-directive
    queue: reviewers
    directive: {$file: prompts/review.md}
    inputSchema: {properties: {summary: {type: string}}, required: [summary]}
    outputs: [summary]
    next: build

  - id: build
    type: wait
    input: ci
    inputSchema: {properties: {passed: {type: boolean}}, required: [passed]}
    outputs: [passed]
    timeout: "{{patience}}"
    on_timeout: silent
    next: check

  - {id: check, type: condition, condition: vars.passed, then: sign-off, else: broken}

  - id: sign-off
    type: lock
    queue: maintainers
    reason: Merge {{ticket}}? {{summary}}
    next: merge
    on_rejected: refused

  - {id: merge, type: stage, stage: merge, arguments: {vars: [ticket]}, next: merged}

  - {id: merged, type: terminal, result: {outcome: merged}, artifacts: [patch]}
  - {id: refused, type: terminal, result: {outcome: refused}}
  - {id: broken, type: terminal, result: {outcome: CI failed}}
  - {id: silent, type: terminal, result: {outcome: CI never reported}}

  # This runs after each of those endings, and after a cancel.
  - id: delete-branch
    type: stage
    stage: delete_branch
    arguments: {vars: [ticket]}
    retry: [{error_equals: ["*"]}]
