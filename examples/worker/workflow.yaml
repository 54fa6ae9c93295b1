# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: Workers count and publish a text, and an agent gives it a title.

inputs:
  text: {type: string, description: What to publish}

entry: count
nodes:
  - id: count
    type: stage
    stage: count_words
    arguments: {vars: [text]}
    outputs: [words]
    next: name

  - id: name
    type: agent-directive
    directive: "Give a title to this text of {{words}} words: {{text}}"
    inputSchema: {properties: {title: {type: string}}, required: [title]}
    outputs: [title]
    next: publish

  - id: publish
    type: stage
    stage: publish
    arguments: {vars: [title]}
    outputs: [page]
    next: done

  - {id: done, type: terminal, result: {status: published}, artifacts: [words, page]}
