inputs:
  change: {type: string, description: What to review, default: the latest commit}

entry: deliver
nodes:
  - id: deliver
    type: materialize
    basePath: work
    files:
      - {path: checklist.md, source: checklist.md}
    next: review

  - id: review
    type: agent-directive
    directive: Review {{change}} against work/checklist.md.
    inputSchema: {properties: {approved: {type: boolean}}, required: [approved]}
    outputs: [approved]
    next: done

  - {id: done, type: terminal, artifacts: [approved]}
