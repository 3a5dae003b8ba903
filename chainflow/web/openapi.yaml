# json_api.py adds the version, the address and the bodies of requests.
openapi: 3.1.0
info:
  title: chainflow
  description: Any token, shared or personal, may GET. Only an operator's may POST. An answer may hold more keys than are listed here.
security: [{token: []}]

paths:
  /status:
    get:
      summary: What needs attention, what is running, and the jobs.
      responses:
        "200":
          description: As `chainflow status --format json`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: &error {$ref: "#/components/responses/Error"}
  /plan:
    get:
      summary: When each run will start and finish, and how late it can be.
      parameters:
        - {name: date, in: query, schema: {type: string}, description: "A business date. By default, the next 24 hours."}
        - {name: delay, in: query, schema: {type: array, items: {type: string}}, description: Each like `ingest=2h`.}
      responses:
        "200":
          description: As `chainflow plan --format json`. What is unknown is null.
          content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}
        default: *error
  /runs:
    get:
      summary: Runs, the newest first. A run must meet every key that is given, and one of the values of each.
      parameters:
        - &q {name: q, in: query, schema: {type: string}, description: "Words that must all be found, in any letter case."}
        - &state {name: state, in: query, schema: &several {type: array, items: {type: string}}, description: In any letter case.}
        - &owner {name: owner, in: query, schema: *several}
        - &tag {name: tag, in: query, schema: *several}
        - {name: from, in: query, schema: {type: string}, description: "The day or month of its start, in the server's zone."}
        - {name: to, in: query, schema: {type: string}, description: The last such day or month.}
        - {name: param, in: query, schema: *several, description: Each like `day=2026-01-31`. A masked value matches nothing.}
        - {name: chain, in: query, schema: {type: string}}
        - {name: job, in: query, schema: {type: string}, description: Goes before `chain`.}
        - {name: before, in: query, schema: {type: integer}, description: Only runs with a lower number.}
        - {name: limit, in: query, schema: {type: integer, default: 50, minimum: 1, maximum: 1000}}
      responses:
        "200":
          description: Without their steps.
          headers: &paged {Link: {schema: {type: string}, description: 'The next page, as `rel="next"`, if there is one.'}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Run"}}}}
        default: *error
  /runs/{run}:
    parameters: [&run {$ref: "#/components/parameters/run"}]
    get:
      summary: One run.
      responses:
        "200":
          description: As `chainflow show --format json`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
        default: *error
  /runs/{run}/steps:
    parameters: [*run]
    get:
      summary: The steps of a run, with their parts and the steps of nested runs.
      parameters:
        - *q
        - *state
        - &page {name: page, in: query, schema: {type: integer, default: 1, minimum: 1}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000}, description: "By default, all."}
      responses:
        "200":
          description: In the order of the chain. `q` looks at `path`.
          headers: *paged
          content:
            application/json:
              schema:
                type: array
                items: {type: object, required: [path, run, step, state, error_code, exit_status, error, counters, started, ended]}
        default: *error
  /runs/{run}/rejects:
    parameters: [*run]
    get:
      summary: The items that chunk steps skipped, those of nested runs included.
      parameters:
        - &of_step {name: step, in: query, schema: {type: string}, description: "Like `load`, `load[north]` or `outer.inner`."}
        - *page
        - {name: limit, in: query, schema: {type: integer, default: 50, minimum: 1, maximum: 1000}}
      responses:
        "200":
          description: As `rejects` in `chainflow rejects --format json`.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {type: object, required: [step, part, source, line, stage, reason, content]}}
        default: *error
  /runs/{run}/rejects/rejects.csv:
    parameters: [*run, *of_step]
    get:
      summary: All of that list, for a spreadsheet.
      responses: &csv_file {"200": {description: A file., content: {text/csv: {}}}, default: *error}
  /runs/{run}/rejects/export.csv:
    parameters: [*run, *of_step]
    get:
      summary: One step's rejects, as `chainflow rejects --export` writes them.
      responses: *csv_file
  /runs/{run}/rejects/export.jsonl:
    parameters: [*run, *of_step]
    get:
      summary: The same, as JSON Lines.
      responses: {"200": {description: A file., content: {application/jsonl: {}}}, default: *error}
  /runs/{run}/steps/{step}/log:
    parameters: [*run, {name: step, in: path, required: true, schema: {type: string}}]
    get:
      summary: The end of a step's log, up to 500 lines or 64 KiB.
      parameters: [{name: attempt, in: query, schema: {type: integer}, description: "By default, the latest."}]
      responses:
        "200":
          description: With no attempt, there are no lines.
          content: {application/json: {schema: {$ref: "#/components/schemas/Log"}}}
        default: *error
  /approvals:
    get:
      summary: The approvals that wait for a decision which the token's person can give.
      responses:
        "200":
          description: The oldest first. A shared token has none.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Approval"}}}}
        default: *error
  /runs/{run}/steps/{step}/approval:
    parameters: &of_approval [*run, &approval_step {name: step, in: path, required: true, schema: {type: string}}]
    get:
      summary: What a step asks people to approve, and who has decided.
      responses:
        "200":
          description: With why the token's person cannot approve or reject it, or null where they can.
          content:
            application/json:
              schema: {allOf: [{$ref: "#/components/schemas/Approval"}], required: [cannot_approve, cannot_reject]}
        default: *error
  /runs/{run}/steps/{step}/approval/files/{number}:
    parameters: [*run, *approval_step, {name: number, in: path, required: true, schema: {type: integer, minimum: 1}}]
    get:
      summary: One of an approval's files, for the people of its group.
      responses:
        "200":
          description: Exactly the bytes whose hash is shown. If the file has changed, the answer is 409.
          content: {application/octet-stream: {}}
        default: *error
  /runs/{run}/steps/{step}/approve:
    parameters: *of_approval
    post:
      summary: Approve a step that waits. It takes a person of the step's group, with either role.
      parameters: &decision_key [{$ref: "#/components/parameters/key"}]
      requestBody: {$ref: "#/components/requestBodies/Decision"}
      responses: &decided
        "200":
          description: The approval as it now stands, with a `message` or, for a `plan`, a `guard`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
        default: *error
  /runs/{run}/steps/{step}/reject:
    parameters: *of_approval
    post:
      summary: Reject a step that waits, which fails it with code 125. It wants a reason.
      parameters: *decision_key
      requestBody: {$ref: "#/components/requestBodies/Decision"}
      responses: *decided
  /grid:
    get:
      summary: Chains by business dates, and what is amiss. By default, the 31 days up to today.
      parameters:
        - {name: chain, in: query, schema: {type: array, items: {type: string}}, description: Names or patterns.}
        - &from {name: from, in: query, schema: {type: string}, description: A business date or a month.}
        - &to {name: to, in: query, schema: {type: string}, description: The last one. A month counts to its end.}
      responses:
        "200":
          description: As `chainflow grid --format json`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Grid"}}}
        default: *error
  /instances:
    get:
      summary: The newest instances, in the order of their business dates.
      parameters:
        - {name: chain, in: query, schema: {type: string}}
        - *from
        - *to
        - {name: limit, in: query, schema: {type: integer, default: 1000, minimum: 1, maximum: 100000}}
      responses:
        "200":
          description: As `chainflow view instances --format json`.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Instance"}}}}
        default: *error
  /chains:
    get:
      summary: The chains and their verdicts. A `state` is a verdict, DISABLED, or the state of the last run.
      parameters: [*q, *state, *owner, *tag, *page, *limit]
      responses:
        "200":
          headers: *paged
          description: As `chainflow view chains --format json`.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Chain"}}}}
        default: *error
  /jobs:
    get:
      summary: The jobs, with their coming and missed firings. A `state` is the job's, or the result of its last run.
      parameters: [*q, *state, *owner, *tag, {name: chain, in: query, schema: {type: string}}, *page, *limit]
      responses:
        "200":
          description: As `chainflow view jobs --format json`, and more. A job whose last run is DEAD has that state.
          headers: *paged
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Job"}}}}
        default: *error

  /chains/{name}/run:
    parameters: [&name {$ref: "#/components/parameters/name"}]
    post: &start
      summary: Start a run of a chain. It answers once the run is handed over.
      parameters: &once [{$ref: "#/components/parameters/key"}]
      requestBody: {$ref: "#/components/requestBodies/Start"}
      responses:
        "200":
          description: With `plan`, what would be done.
          content: {application/json: {schema: {$ref: "#/components/schemas/RunPlan"}}}
        "201": {$ref: "#/components/responses/Done"}
        default: *error
  /jobs/{name}/run:
    parameters: [*name]
    post: {<<: *start, summary: "Start a run of a job's chain, with the job's parameters."}
  /runs/{run}/restart:
    parameters: [*run]
    post: {<<: *start, summary: "Go on from where a run failed, in a new run on today's definition."}
  /runs/{run}/stop:
    parameters: [*run]
    post:
      summary: Stop a run, or some of its steps.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Stop"}
      responses: &acted {"200": {$ref: "#/components/responses/Acted"}, default: *error}
  /runs/{run}/alter:
    parameters: [*run]
    post:
      summary: Change steps of a live run.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Alter", description: It must name steps.}
      responses: *acted
  /runs/{run}/resume:
    parameters: [*run]
    post:
      summary: Carry on the same run after a stall, a pause or a crash.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Resume"}
      responses: *acted
  /runs/{run}/abandon:
    parameters: [*run]
    post:
      summary: Give up a run's instance.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Order"}
      responses: *acted
  /runs/{run}/waive:
    parameters: [*run]
    post:
      summary: Let a waiting run go without some of its needs.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Waive"}
      responses: *acted
  /jobs/{name}/backfill:
    parameters: [*name]
    post: &backfill
      summary: Queue a run for each of a job's past times in a span.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Backfill"}
      responses:
        "200":
          description: With `plan`, what would be done.
          content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Backfill"}], required: [new_runs, guard]}}}
        "201":
          description: What was queued. `message` says who drives it.
          content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Backfill"}], required: [message]}}}
        default: *error
  /chains/{name}/backfill:
    parameters: [*name]
    post: {<<: *backfill, summary: Backfill a chain's only job.}
  /events:
    post:
      summary: Send an event. It is kept until a wait or a job takes it.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Event"}
      responses:
        "200":
          description: With `plan`, the steps that wait for it, and the keys with which it has been sent and not taken.
          content: {application/json: {schema: {type: object, required: [waiting, untaken_keys, warnings, guard]}}}
        "201":
          description: The event's number.
          content: {application/json: {schema: {type: object, required: [event, name, key, message, warnings]}}}
        default: *error
  /chains/{name}/enable:
    parameters: [*name]
    post: &switch
      summary: Enable a chain.
      parameters: *once
      requestBody: {$ref: "#/components/requestBodies/Switch"}
      responses:
        "200":
          description: What follows from it or, with `plan`, whether it is enabled now.
          content:
            application/json:
              schema:
                type: object
                oneOf: [{required: [message]}, {required: [enabled, guard]}]
                properties: {message: {type: string}, enabled: {type: boolean}, guard: {type: string}}
        default: *error
  /chains/{name}/disable:
    parameters: [*name]
    post: {<<: *switch, summary: Disable a chain.}
  /jobs/{name}/enable:
    parameters: [*name]
    post: {<<: *switch, summary: Enable a job.}
  /jobs/{name}/disable:
    parameters: [*name]
    post: {<<: *switch, summary: Disable a job.}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    run:
      name: run
      in: path
      required: true
      description: A run's number, the name of a chain or a job for its latest run, or `last`.
      schema: {type: string}
    name: {name: name, in: path, required: true, schema: {type: string}}
    key:
      name: Idempotency-Key
      in: header
      description: For 7 days, the same request with the same key gets the first answer, and does nothing more.
      schema: {type: string, minLength: 1, maxLength: 255}
  responses:
    Acted:
      description: The run as it now stands, with a `message` or, for a `plan`, a `guard`.
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Report"}]
            oneOf: [{required: [message, warnings]}, {required: [guard]}]
    Error:
      description: 400 bad input; 401 no valid token; 403 a viewer's token; 404 no such thing; 409 refused; 503 the store fails.
      content: {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
    Done:
      description: The run as it now stands. `message` says who drives it.
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Report"}]
            required: [message, warnings]
            properties:
              message: &text {type: string}
              warnings: &texts {type: array, items: *text}
              correction: &correction {$ref: "#/components/schemas/Correction"}
  schemas:
    Plan:
      type: object
      required: [runs]
      properties:
        runs:
          type: array
          items:
            type: object
            required: [chain, date, start, finish, latest_start, deadline, slack_seconds, critical, basis]
            properties:
              chain: {type: string}
              date: {type: [string, "null"], format: date}
              start: &moment_or_unknown {type: [string, "null"], format: date-time}
              finish: *moment_or_unknown
              latest_start: *moment_or_unknown
              deadline: *moment_or_unknown
              slack_seconds: {type: [number, "null"]}
              critical: {type: boolean}
              basis: {type: string}
    Run:
      type: object
      required: [run, instance, chain, job, state, error_code, exit_status, params, planned, started, ended]
      properties:
        run: {type: integer}
        instance: {type: integer}
        chain: *text
        job: &optional_text {type: [string, "null"]}
        state: {enum: [QUEUED, RUNNING, CHAIN_STALLED, DEAD, SUCCEEDED, FAILED, STOPPED]}
        error_code: &optional_number {type: [integer, "null"]}
        exit_status: *optional_text
        params: {type: object, additionalProperties: *text}
        planned: &time {type: [string, "null"], format: date-time}
        started: *time
        ended: *time
    Report:
      allOf: [{$ref: "#/components/schemas/Run"}]
      required: [steps, unmet_rules, audit]
      properties:
        business_date: {type: [string, "null"], format: date}
        stale: {type: boolean}
        late: {type: boolean}
        needs: {type: array, items: {type: object, required: [chain, date, met, run]}}
        steps:
          type: array
          items:
            type: object
            required: [step, state, error_code, exit_status, counters]
            properties:
              step: *text
              state: *text
              error_code: *optional_number
              exit_status: *optional_text
              counters: {type: object, additionalProperties: {type: number}}
              dead: {const: true, description: "Only for a step that is recorded as RUNNING, but has died with its run."}
        unmet_rules: {type: array, items: {type: object, required: [line, rule, unmet]}}
        audit: {type: array, items: {type: object, required: [at, user, operation, step, info]}}
    Approval:
      type: object
      required: [run, chain, params, step, by, count, text, files, fingerprint, asked, times_out, approved_by, missing, decisions, pending]
      properties:
        files: {type: array, items: {type: object, required: [path, size, sha256]}}
        fingerprint: *text
        approved_by: *texts
        missing: {type: integer}
        decisions: {type: array, items: {type: object, required: [person, decision, reason, at, run, fingerprint, void]}}
        pending: {type: boolean}
    RunPlan:
      type: object
      required: [chain, restart_of, steps, refusals, warnings, guard]
      properties:
        chain: *text
        restart_of: *optional_number
        steps:
          type: array
          items:
            type: object
            properties: {step: *text, plan: {enum: [kept, redone, forgotten, assumed, pending]}, reason: *text}
        refusals: *texts
        warnings: *texts
        guard: *text
        correction: *correction
    Backfill:
      type: object
      required: [job, firings, correction, warnings]
      properties:
        job: *text
        firings: {type: array, items: {type: object, required: [planned, params, plan, outcome, run, reason]}}
        correction: *correction
        warnings: *texts
    Correction:
      description: With `downstream`, every instance concerned, each after those that it needs.
      type: array
      items:
        type: object
        required: [chain, date, params, plan, outcome, run, stale, reason, warnings]
        properties:
          plan: {enum: [run, restart, redo, finish, skip, leave stale, refused]}
    Status:
      type: object
      required: [attention, schedulers, running, recent, jobs]
      properties:
        attention:
          type: array
          items:
            type: object
            required: [state, subject, detail]
            properties:
              {state: *text, subject: *text, detail: *text, since: *time, run: *optional_number, chain: *optional_text, job: *optional_text}
        schedulers: {type: array, items: {type: object, required: [host, pid, since]}}
        running: &runs {type: array, items: {$ref: "#/components/schemas/Run"}}
        recent: *runs
        jobs: {type: array, items: {type: object, required: [job_name, state, next_run_date]}}
    Log:
      type: object
      required: [step, attempt, lines]
      properties: {step: *text, attempt: *optional_number, lines: *texts}
    Chain:
      type: object
      required: [chain_name, enabled, verdict, problem, file]
      properties:
        chain_name: *text
        enabled: &flag {enum: ["TRUE", "FALSE"]}
        verdict: {enum: [proved, stalls_if_stopped, stalls, undecided, invalid]}
        problem: *optional_text
        file: *text
    Grid:
      type: object
      required: [from, to, chains, attention]
      properties:
        from: &date {type: string, format: date}
        to: *date
        chains:
          type: array
          items:
            type: object
            required: [chain, dates, problem]
            properties:
              chain: *text
              problem: *optional_text
              dates: {type: array, items: {$ref: "#/components/schemas/GridDate"}}
        attention:
          type: array
          items:
            type: object
            required: [chain, state, dates, why, next_command]
            properties:
              chain: *text
              state: {enum: [failed, missing, stale, waiting, late]}
              dates: {type: array, items: *date}
              why: *optional_text
              next_command: *optional_text
    GridDate:
      type: object
      required: [date, state, planned, instances]
      properties:
        date: *date
        state: &grid_state
          enum: [failed, missing, running, waiting, abandoned, stale, late, upcoming, done, unplanned, unknown]
        planned: {type: [boolean, "null"], description: Null if the chain's planned dates are unknown.}
        instances:
          type: array
          items:
            type: object
            required: [params, state, run, late]
            properties: {params: {type: object}, state: *grid_state, run: *optional_number, late: {type: boolean}}
    Instance:
      type: object
      required:
        [chain_name, business_date, params, state, stale, run_id, start_date, end_date, deadline, late,
         read_count, write_count, skip_count]
      properties:
        chain_name: *text
        business_date: {type: [string, "null"], format: date}
        params: {type: object, additionalProperties: *text}
        state: {enum: [QUEUED, RUNNING, CHAIN_STALLED, SUCCEEDED, FAILED, STOPPED, ABANDONED]}
        stale: *flag
        run_id: *optional_number
        start_date: *time
        end_date: *time
        deadline: *time
        late: *flag
        read_count: *optional_number
        write_count: *optional_number
        skip_count: *optional_number
    Job:
      type: object
      required: [job_name, job_action, enabled, state, words, coming, missed]
      properties:
        job_name: *text
        job_action: {type: string, description: Its chain.}
        enabled: *flag
        state: *text
        words: {type: string, description: Its schedule in plain words.}
        coming: {type: array, items: *time, description: Up to eight. A job that cannot fire has none.}
        missed: {type: array, description: "The newest first, also those that no scheduler has come to.", items: {type: object, properties: {planned: *time, reason: *optional_text}}}
