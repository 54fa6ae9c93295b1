metadata:
  description: Sets up a workspace, has one agent write a plan, and hands the plan to another.

entry: decide
nodes:
  - id: decide
    type: agent-directive
    directive: Choose an image, a folder inside {{projectRoot}}, and whether to create or edit.
    inputSchema:
      properties:
        image: {type: string, description: The container image for the work}
        folder: {type: string, description: Where the files go}
        action: {type: string, enum: [create, edit]}
      required: [image, folder, action]
    outputs: [image, folder, action]
    next: make-folder

  - id: make-folder
    type: workspace
    image: "{{image}}"
    next: deliver
    on_error: blocked

  - id: deliver
    type: materialize
    basePath: "{{folder}}"
    files:
      - {path: house-rules.md, source: house-rules.md, render: true}
      - {path: tools, source: tools}
    next: route
    on_error: blocked

  - id: route
    type: condition
    condition: vars.action == 'create'
    then: create
    else: edit

  - id: create
    type: subpipeline
    subpipeline_id: planning
    inputs: {folder: folder}
    artifact_outputs: {plan: plan}
    next: hand-over

  - id: edit
    type: agent-directive
    directive: Read {{folder}}/house-rules.md, and plan what you will change.
    attachments:
      plan: {description: The plan of the change}
    next: hand-over

  - id: hand-over
    type: materialize
    basePath: "{{folder}}/review"
    files:
      - {path: plan.md, attachment: plan}
    next: review

  - id: review
    type: agent-directive
    directive: Review {{folder}}/review/plan.md.
    inputSchema: {properties: {approved: {type: boolean}}, required: [approved]}
    outputs: [approved]
    next: done

  - {id: done, type: terminal, result: {status: reviewed}, artifacts: [image, approved]}
  - {id: blocked, type: terminal, result: {status: blocked}}

subpipelines:
  planning:
    inputs:
      folder: {type: string, description: The workspace}
    entry: draft
    nodes:
      - id: draft
        type: agent-directive
        directive: {$file: prompts/draft.md}
        attachments:
          plan: {description: The plan of the new work}
        next: drafted

      - {id: drafted, type: terminal, artifacts: [plan]}
