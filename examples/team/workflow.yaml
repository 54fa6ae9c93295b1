# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: One pool writes a page, another reviews it, and a person approves it.

inputs:
  topic: {type: string, description: What to write about}

entry: brief
nodes:
  - id: brief
    type: materialize
    queue: writers
    basePath: work
    files:
      - {path: style.md, source: style.md}
    next: write

  - id: write
    type: agent-directive
    queue: writers
    directive: {$file: prompts/write.md}
    inputSchema: {properties: {title: {type: string}}, required: [title]}
    attachments:
      page: {description: The page in Markdown}
    outputs: [title]
    next: hand-over

  - id: hand-over
    type: materialize
    queue: reviewers
    basePath: work
    files:
      - {path: page.md, attachment: page}
    next: review

  - id: review
    type: agent-directive
    queue: reviewers
    directive: {$file: prompts/review.md}
    inputSchema: {properties: {passed: {type: boolean}}, required: [passed]}
    outputs: [passed]
    next: check

  - {id: check, type: condition, condition: vars.passed, then: sign-off, else: shelved}

  - id: sign-off
    type: lock
    queue: editors
    reason: Publish "{{title}}"?
    next: published
    on_rejected: shelved

  - {id: published, type: terminal, result: {published: true}, artifacts: [title, page]}
  - {id: shelved, type: terminal, result: {published: false}}
