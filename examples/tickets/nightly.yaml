# yaml-language-server: $schema=../../docs/workflow.schema.json
metadata:
  description: Tells the team which tickets still have a branch.

entry: list
nodes:
  - {id: list, type: stage, stage: list_branches, outputs: [branches], next: tell}
  - {id: tell, type: user-notification, message: "Open branches: {{branches}}", next: done}
  - {id: done, type: terminal, artifacts: [branches]}
