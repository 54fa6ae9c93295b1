# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: Writes release notes, and has them published once an owner approves.

inputs:
  version: {type: string, description: The number of the release}

entry: plan
nodes:
  - id: plan
    type: agent-directive
    directive: List the packages that changed in {{version}}.
    inputSchema:
      properties:
        packages: {type: array, items: {type: string}}
      required: [packages]
    outputs: [packages]
    next: deliver

  - id: deliver
    type: materialize
    basePath: work
    files:
      - {path: style.md, source: style.md, render: true}
      - {path: tools, source: tools}
    next: fan

  - id: fan
    type: map
    mode: parallel
    items: vars.packages
    body: write
    collect: {note: notes}
    next: join

  - id: write
    type: subpipeline
    subpipeline_id: one-note
    inputs: {package: item}
    artifact_outputs: {note: text}

  - id: join
    type: stage
    stage: ConcatStage
    arguments: {const: {separator: " "}, vars: {parts: notes}}
    outputs: {value: body}
    next: count

  - id: count
    type: stage
    stage: count_words
    arguments: {vars: {text: body}}
    outputs: [words]
    next: lay-out

  - id: lay-out
    type: agent-directive
    directive: {$file: prompts/lay-out.md}
    attachments:
      page: {description: The release notes as a web page}
    next: sign-off

  - id: sign-off
    type: lock
    reason: Publish these {{words}} words? {{body}}
    next: hand-over
    on_rejected: shelved

  - id: hand-over
    type: materialize
    basePath: work/site
    files:
      - {path: index.html, attachment: page}
    next: publish

  - id: publish
    type: agent-directive
    directive: Publish work/site/index.html.
    next: published

  - {id: published, type: terminal, result: {published: true}, artifacts: [body, words]}
  - {id: shelved, type: terminal, result: {published: false}}

subpipelines:
  one-note:
    inputs:
      package: {type: string, description: The package to write about}
    entry: draft
    nodes:
      - id: draft
        type: agent-directive
        directive: Read work/style.md, and write a note on {{package}}.
        inputSchema: {properties: {text: {type: string}}, required: [text]}
        outputs: [text]
        next: done

      - {id: done, type: terminal, artifacts: [text]}
