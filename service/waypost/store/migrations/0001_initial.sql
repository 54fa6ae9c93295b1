-- Stored format 1. Users' JSON and notes are bytea: jsonb would lose key order and 3.0, and text cannot hold NUL.

create table installation (
    single boolean primary key default true check (single),
    -- A journal position is this plus a transaction id. It grows when the data moves to another cluster, whose
    -- transaction ids start again.
    position_base bigint not null default 0,
    cluster bigint not null default 0
);
insert into installation default values;

create table users (
    id bigint generated always as identity primary key,
    name text not null unique,
    -- Random, and new with each change of the user's notes.
    notes_revision bigint not null default 0
);

create table keys (
    id uuid primary key,
    user_id bigint not null references users,
    secret_hash bytea not null unique,
    name text not null,
    role text not null check (role in ('owner', 'agent', 'worker')),
    execution_id uuid,
    branch text not null default '',
    created_at timestamptz not null default now(),
    expires_at timestamptz,
    revoked_at timestamptz,
    last_used_at timestamptz,
    check (execution_id is null and branch = '' or execution_id is not null and role = 'agent' and expires_at is not null)
);
create index keys_by_user on keys (user_id, id);
create index keys_by_execution on keys (execution_id) where execution_id is not null;

-- Prevents a repeated call from acting twice.
create table requests (
    user_id bigint not null,
    id text not null,
    digest bytea not null,
    outcome bytea,
    execution_id uuid,
    created_at timestamptz not null default now(),
    constraint requests_once primary key (user_id, id)
);
create index requests_by_execution on requests (execution_id) where execution_id is not null;
create index requests_by_age on requests (created_at) where execution_id is null;

create table workflows (
    user_id bigint not null references users,
    name text collate "C" not null,
    version_id bigint,
    document_id text not null default '',
    deleted boolean not null default false,
    primary key (user_id, name)
);
create index workflows_by_document on workflows (user_id, document_id) where document_id <> '';

create table versions (
    -- Random, so that a process's compiled copy is right even after a restore.
    id bigint primary key,
    user_id bigint not null,
    name text collate "C" not null,
    version integer not null,
    digest bytea not null,
    description bytea not null,
    definition bytea not null,
    policy bytea not null,
    -- The registered stages that it uses, as they were when it was put.
    stages bytea not null,
    created_at timestamptz not null default now(),
    unique (user_id, name, version),
    foreign key (user_id, name) references workflows
);

create table stages (
    user_id bigint not null references users,
    name text collate "C" not null,
    stage bytea not null,
    primary key (user_id, name)
);

create table notes (
    user_id bigint not null references users,
    key text collate "C" not null,
    note bytea not null,
    primary key (user_id, key)
);

create table projects (
    id uuid primary key,
    user_id bigint not null references users,
    name text collate "C" not null,
    folder_name text not null unique check (folder_name ~ '^[A-Za-z0-9_-]{1,64}$'),
    mode text not null check (mode in ('container', 'mounted', 'runner')),
    workspace_path text collate "C",
    workspace_verified_at timestamptz,
    revision bigint not null default 1,
    image text not null default '',
    container_state text check (container_state in ('provisioning', 'running', 'stopped', 'failed', 'removed')),
    container_image text not null default '',
    container_reason text not null default '',
    failure_reason text not null default '',
    failure_message text not null default '',
    created_at timestamptz not null default now(),
    constraint projects_one_name unique (user_id, name),
    constraint projects_path_pairs_with_mode check ((mode <> 'container') = (workspace_path is not null))
);
-- Prevents two mounted projects from sharing a folder. A path may be too long for an index entry.
create unique index projects_one_folder on projects (md5(workspace_path)) where mode = 'mounted';

-- A folder that Waypost has made for a user stays theirs when its project has moved or gone, since their files do.
create table folders (
    path text collate "C" not null,
    user_id bigint not null references users
);
create unique index folders_one_owner on folders (md5(path));

-- A check constraint would be compiled anew for each step.
create type execution_status as enum
    ('running', 'waiting', 'paused', 'completed', 'failed', 'cancelled', 'budget_exceeded');

-- The pages keep room for a new row, so a step that leaves the status and the due time alone writes to no index.
create table executions (
    -- Version 7, so that the order of ids is the order of creation.
    id uuid primary key,
    user_id bigint not null,
    -- The revision: how many events there are, and a random number.
    sequence bigint not null,
    nonce bigint not null,
    version_id bigint not null,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    -- When some replica should move it on.
    due_at timestamptz,
    project_id uuid,
    has_parts boolean not null,
    status execution_status not null,
    workflow text not null,
    labels text[] not null,
    note bytea not null,
    state bytea not null
) with (fillfactor = 50);
create index executions_by_user on executions (user_id, id);
create index executions_by_status on executions (user_id, status, id);
create index executions_by_workflow on executions (user_id, workflow, id);
create index executions_by_project on executions (project_id, status) where project_id is not null;
create index executions_due on executions (due_at) where due_at is not null;

create table execution_labels (
    user_id bigint not null,
    label text not null,
    execution_id uuid not null,
    primary key (user_id, label, execution_id)
);

-- Frames other than the root, and pages of variables.
create table parts (
    execution_id uuid not null,
    key bigint not null,
    body bytea not null,
    primary key (execution_id, key)
);

-- One row a commit.
create table journal (
    execution_id uuid not null,
    -- Of its last event.
    sequence bigint not null,
    nonce bigint not null,
    user_id bigint not null,
    position bigint not null,
    committed_at timestamptz not null default now(),
    -- The step or task that it answered, a digest of the answer, and the branch that it was in.
    step_id text,
    digest bytea,
    branch bytea,
    -- The keys that it wrote or removed, from which a stale copy catches up.
    parts bigint[],
    events bytea not null,
    primary key (execution_id, sequence)
);
create index journal_by_position on journal (user_id, position, execution_id);

create table grants (
    execution_id uuid not null,
    token_hash bytea not null,
    user_id bigint not null,
    step_id text not null,
    step_revision integer not null,
    -- The workflow whose current version gives the files: the execution's own, or one that it called.
    workflow text not null,
    expires_at timestamptz not null,
    primary key (execution_id, token_hash)
);
create index grants_by_expiry on grants (expires_at);

-- That a step's files went out, and from which version. It outlives the grants.
create table deliveries (
    execution_id uuid not null,
    step_id text not null,
    version_id bigint not null,
    served_at timestamptz not null default now(),
    primary key (execution_id, step_id)
);

create table tasks (
    execution_id uuid not null,
    id text not null,
    user_id bigint not null,
    stage text not null,
    body bytea not null,
    timeout_seconds float8 not null,
    lease_seconds float8 not null,
    deliveries integer not null default 0,
    max_deliveries integer not null,
    suspended boolean not null,
    lease text,
    -- When the task opened, or when its lease ends.
    free_at timestamptz not null default now(),
    -- When the present delivery times out.
    deadline timestamptz,
    -- Once free, it is not offered again: its node fails.
    spent boolean generated always as (deliveries >= max_deliveries or coalesce(free_at >= deadline, false)) stored,
    primary key (execution_id, id)
);
create index tasks_to_offer on tasks (user_id, stage, free_at) where not spent and not suspended;
create index tasks_to_fail on tasks (free_at) where spent and not suspended;

-- The default method takes several times as long over a slice's events.
do $$ begin
    alter table journal alter events set compression lz4;
    alter table parts alter body set compression lz4;
    alter table executions alter state set compression lz4;
    alter table versions alter definition set compression lz4;
    alter table tasks alter body set compression lz4;
exception when feature_not_supported then null;
end $$;
