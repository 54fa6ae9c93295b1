// Drives the flow of `waypost demo` from Node, with nothing but the protos.
// It needs a server on this machine, and an owner's key in WAYPOST_KEY:  npm install && npm start

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync, readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const protos = ["workflow", "project", "session"].map((name) => `waypost/v1/${name}.proto`);
const loaded = protoLoader.loadSync(protos, { includeDirs: [inRepository("protos")], enums: String, defaults: true });
const { v1 } = grpc.loadPackageDefinition(loaded).waypost;

const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${process.env.WAYPOST_KEY}`);

function connect(Service) {
  const stub = new Service(process.env.WAYPOST_ADDRESS ?? "127.0.0.1:50051", grpc.credentials.createInsecure());
  return (method, request) => promisify(stub[method]).call(stub, request, metadata, { deadline: Date.now() + 30_000 });
}

const workflows = connect(v1.WorkflowService);
const projects = connect(v1.ProjectService);
const sessions = connect(v1.SessionService);

const definitionJson = readFileSync(inRepository("service/waypost/cli/demo.json"), "utf8");
await workflows("PutWorkflow", { name: "bootstrap", definitionJson });
const { project } = await projects("CreateProject", { name: `node-${randomUUID()}`, requestId: randomUUID() });

const answers = {
  decide: { image: "node:22-slim", workspace_path: project.root, action: "create" },
  plan: { plan: "a shop with one page" },
};

let { execution } = await sessions("Start", { workflow: "bootstrap", projectId: project.id, requestId: randomUUID() });
while (["EXECUTION_STATUS_RUNNING", "EXECUTION_STATUS_WAITING"].includes(execution.status)) {
  const [step] = execution.steps;
  if (!step) {
    ({ execution } = await sessions("CurrentStep", { executionId: execution.id, wait: true }));
    continue;
  }
  if (step.kind === "STEP_KIND_MATERIALIZE") {
    execFileSync("sh", { input: step.command });
    console.log(`${step.nodeId}: ${readdirSync(step.delivery.destination).sort().join(" ")}`);
  } else {
    console.log(`${step.nodeId}: ${step.directive}`);
  }
  const inputJson = JSON.stringify(answers[step.nodeId] ?? {});
  const reply = await sessions("Step", { executionId: execution.id, stepId: step.id, inputJson });
  if (reply.violations.length) throw new Error(JSON.stringify(reply.violations));
  execution = reply.execution;
}
console.log(execution.status, execution.resultJson, execution.artifactsJson);
