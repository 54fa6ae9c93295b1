# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: Gives each file to an agent of its own.

inputs:
  files: {type: array, items: {type: string}, description: The files to grade}

entry: fan
nodes:
  - id: fan
    type: map
    mode: parallel
    items: vars.files
    item_var: file
    body: read
    collect: {grade: grades}
    next: done

  - id: read
    type: agent-directive
    directive: Read {{file}}, and count its faults.
    inputSchema: {properties: {count: {type: integer}}, required: [count]}
    outputs: {count: faults}
    next: judge

  - id: judge
    type: agent-directive
    directive: Grade {{file}}, which has {{faults}} faults.
    inputSchema: {properties: {grade: {type: string}}, required: [grade]}
    outputs: [grade]

  - {id: done, type: terminal, result: {status: graded}, artifacts: [grades]}
