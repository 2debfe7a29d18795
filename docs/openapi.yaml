openapi: 3.1.0
info:
  title: cellkeep
  version: 0.1.0
  description: >
    Stateful, confined Python sessions. Each route is a method of protocol.md, which says what its fields mean.
    A failure of a session's code is a 200 with a result, never an HTTP error. In plain data, bytes are
    {"$bytes": "base64"}; commands.md lists the other forms. Every GET route also takes HEAD, which gives the same
    status and headers with no body.
  license: {name: MIT}
security:
  - token: []
  - {}

paths:
  /v1/hello:
    get:
      operationId: hello
      summary: Versions, and the isolation in force
      responses:
        "200":
          description: The server
          content:
            application/json:
              schema:
                type: object
                required: [version, protocol, python, isolation]
                properties:
                  version: {type: string}
                  protocol: {type: integer}
                  python: {type: string}
                  isolation:
                    type: object
                    required: [tier, layers]
                    properties:
                      tier: {enum: [namespaces, uid, landlock]}
                      layers: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}

  /v1/rpc:
    post:
      operationId: rpc
      summary: Make one msgpack-RPC request, whose params have a `request_id`. See remote.md.
      parameters:
        - {name: seen, in: query, description: The outputs and host calls that earlier attempts brought, schema: {$ref: "#/components/schemas/Count"}}
        - {name: instance, in: query, description: Refuse with 409 unless this is the server's Cellkeep-Instance, schema: {type: string}}
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "200":
          description: Any `output`, `host_call` and `heartbeat` messages, and then the reply, which may be an error
          headers:
            Cellkeep-Instance: {description: It changes when the server restarts, required: true, schema: {type: string}}
          content:
            application/msgpack:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Error"}

  /v1/requests/{request}/answer:
    parameters: [{$ref: "#/components/parameters/Request"}]
    post:
      operationId: answer_request
      summary: Answer a host call with a msgpack-RPC reply
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "200": {$ref: "#/components/responses/UnderWay"}
        default: {$ref: "#/components/responses/Error"}

  /v1/requests/{request}/confirm:
    parameters: [{$ref: "#/components/parameters/Request"}]
    post:
      operationId: confirm_request
      summary: Say how many outputs and host calls have arrived
      parameters:
        - {name: seen, in: query, required: true, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200": {$ref: "#/components/responses/UnderWay"}
        default: {$ref: "#/components/responses/Error"}

  /v1/requests/{request}/cancel:
    parameters: [{$ref: "#/components/parameters/Request"}]
    post:
      operationId: cancel_request
      summary: Cancel the request that has this id
      responses:
        "200": {$ref: "#/components/responses/UnderWay"}
        default: {$ref: "#/components/responses/Error"}

  /v1/usage:
    get:
      operationId: usage
      summary: What the caller has used
      responses:
        "200":
          description: The last three are as things stand. The rest are totals, which outlive a restart.
          content:
            application/json:
              schema:
                type: object
                required: [cpu, requests, runs, network_sent, network_received, stored_bytes, sessions, workers]
                properties:
                  cpu: {type: number, minimum: 0}
                  requests: {$ref: "#/components/schemas/Count"}
                  runs: {$ref: "#/components/schemas/Count"}
                  network_sent: {$ref: "#/components/schemas/Count"}
                  network_received: {$ref: "#/components/schemas/Count"}
                  stored_bytes: {$ref: "#/components/schemas/Count"}
                  sessions: {$ref: "#/components/schemas/Count"}
                  workers: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions:
    get:
      operationId: sessions
      summary: List the caller's sessions
      parameters:
        - name: labels
          in: query
          description: Only those that have all of these
          content: {application/json: {schema: {$ref: "#/components/schemas/OptionalLabels"}}}
        - {name: cursor, in: query, description: From the last page, schema: {type: string, pattern: "^after\\.[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1}}
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema:
                type: object
                required: [sessions]
                properties:
                  sessions: {type: array, items: {$ref: "#/components/schemas/Listed"}}
                  cursor: {type: [string, "null"], description: Only with `limit` or `cursor`. It is null on the last page.}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: open
      summary: Create or resume a session
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                session: {$ref: "#/components/schemas/OptionalName"}
                limits: {$ref: "#/components/schemas/Limits"}
                snapshot: {enum: [each_run, manual, null]}
                temporary: {type: [boolean, "null"]}
                exact: {enum: [auto, always, never, null]}
                allow_hosts:
                  description: Narrows the profile's list of hosts. Without it, the session keeps the list that it has.
                  type: [array, "null"]
                  items: {type: string}
                profile: {type: [string, "null"], description: One of the tenant's. This and the next four stay until they are given again.}
                env: {$ref: "#/components/schemas/Environment"}
                labels: {$ref: "#/components/schemas/OptionalLabels"}
                ttl: {type: [number, "null"], minimum: 0, maximum: 1000000000, description: Seconds without use until it is deleted; 0 for never}
                ro_bind: {$ref: "#/components/schemas/OptionalDataList"}
      responses:
        "200": {$ref: "#/components/responses/Opened"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: info
      summary: Describe a session, and change nothing
      responses:
        "200":
          description: The session
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Listed"}]
                required: [labels, parent, parent_generation, live, busy, outdated, memory, env, profile, limits, snapshot,
                           temporary, exact, allow_hosts, ttl, ro_bind]
                properties:
                  parent: {$ref: "#/components/schemas/OptionalName"}
                  parent_generation: {type: [integer, "null"], minimum: 0}
                  live: {type: boolean}
                  busy: {type: boolean}
                  outdated: {type: boolean}
                  memory: {$ref: "#/components/schemas/Count"}
                  env: {enum: [none, held, missing]}
                  profile: {type: string}
                  limits: {$ref: "#/components/schemas/Limits"}
                  snapshot: {enum: [each_run, manual]}
                  temporary: {type: boolean}
                  exact: {enum: [auto, always, never]}
                  allow_hosts: {type: [array, "null"], items: {type: string}}
                  ttl: {type: [number, "null"]}
                  ro_bind: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: delete
      summary: Erase a session
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200":
          description: It is gone
          content:
            application/json:
              schema:
                type: object
                required: [session]
                properties:
                  session: {$ref: "#/components/schemas/Name"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/run:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: run
      summary: Run code
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [code]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                code: {$ref: "#/components/schemas/Data"}
                inputs: {type: [object, "null"]}
                stdin: {$ref: "#/components/schemas/OptionalData"}
                filename: {$ref: "#/components/schemas/OptionalData"}
                script: {type: [boolean, "null"]}
                notebook: {type: [boolean, "null"], description: "Allow `!command`, magics and `display`, and add `outputs`"}
                timeout: {$ref: "#/components/schemas/Seconds"}
                stream: {type: [boolean, "null"]}
                on_timeout: {$ref: "#/components/schemas/OnTimeout"}
                functions: {$ref: "#/components/schemas/Functions"}
                suspend: {$ref: "#/components/schemas/Suspend"}
            example: {code: "x = n * 2\nx", inputs: {n: 21}}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/exec:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: exec
      summary: Run a command in the workspace
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [argv]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                argv: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Data"}}
                cwd: {$ref: "#/components/schemas/OptionalData"}
                env: {$ref: "#/components/schemas/Environment"}
                binary: {type: [boolean, "null"], description: "Give the output as bytes"}
                stdin: {$ref: "#/components/schemas/OptionalData"}
                timeout: {$ref: "#/components/schemas/Seconds"}
                stream: {type: [boolean, "null"]}
                on_timeout: {$ref: "#/components/schemas/OnTimeout"}
            example: {argv: [ls, -l]}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/call:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: call
      summary: Call package.module:function
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [ref]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                ref: {type: string}
                paths: {$ref: "#/components/schemas/OptionalDataList"}
                include: {$ref: "#/components/schemas/OptionalDataList"}
                args: {type: [array, "null"]}
                kwargs: {type: [object, "null"]}
                timeout: {$ref: "#/components/schemas/Seconds"}
                stream: {type: [boolean, "null"]}
                on_timeout: {$ref: "#/components/schemas/OnTimeout"}
                functions: {$ref: "#/components/schemas/Functions"}
                suspend: {$ref: "#/components/schemas/Suspend"}
            example: {ref: "math:hypot", args: [3, 4]}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/resume:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: resume
      summary: Answer calls that a suspended run waits for
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [answers]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                answers: {type: array, items: {$ref: "#/components/schemas/Answer"}}
                timeout: {$ref: "#/components/schemas/Seconds"}
                stream: {type: [boolean, "null"]}
                on_timeout: {$ref: "#/components/schemas/OnTimeout"}
            example: {answers: [{id: 4711, value: true}]}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/cancel:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: cancel
      summary: Stop the run that is under way or next in line
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                interrupt: {type: [boolean, "null"], description: "Stop only the code, and keep the session's state"}
      responses:
        "200":
          description: Whether there was one
          content:
            application/json:
              schema:
                type: object
                required: [cancelled]
                properties:
                  cancelled: {type: boolean}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/start:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: start
      summary: Start a job, which runs on between requests
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [argv]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                argv: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Data"}}
                cwd: {$ref: "#/components/schemas/OptionalData"}
                env: {$ref: "#/components/schemas/Environment"}
                pty: {type: [boolean, "null"], description: "Give it a terminal"}
                keep_processes: {type: [boolean, "null"], description: "Its end does not kill its process group"}
                keep_output: {type: [boolean, "null"], description: "It waits for a reader when its log is full"}
            example: {argv: [sleep, "1"]}
      responses:
        "200":
          description: It has begun
          content:
            application/json:
              schema:
                type: object
                required: [job, state, generation]
                properties:
                  job: {type: string}
                  state: {enum: [saved, kept]}
                  generation: {$ref: "#/components/schemas/Count"}
                  restored_from: {$ref: "#/components/schemas/RestoredFrom"}
                  warnings: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/jobs:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: jobs
      summary: List the session's jobs
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs:
                    type: array
                    items:
                      $ref: "#/components/schemas/JobStatus"
                      required: [job, argv]
                      properties:
                        job: {type: string}
                        argv: {type: array, items: {$ref: "#/components/schemas/Data"}}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/job_read:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: job_read
      summary: Read a job's output
      parameters:
        - {name: job, in: query, required: true, schema: {type: string}}
        - {name: cursor, in: query, schema: {$ref: "#/components/schemas/Count"}}
        - {name: wait, in: query, description: Seconds to wait for news, schema: {type: number, minimum: 0}}
      responses:
        "200":
          description: What came after the cursor
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/JobStatus"
                required: [stdout, stderr, cursor, truncated]
                properties:
                  stdout: {$ref: "#/components/schemas/Bytes"}
                  stderr: {$ref: "#/components/schemas/Bytes"}
                  cursor: {$ref: "#/components/schemas/Count"}
                  truncated: {type: boolean}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/job_write:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: job_write
      summary: Add to a job's input
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [job]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                job: {type: string}
                data: {$ref: "#/components/schemas/OptionalData"}
                close: {type: [boolean, "null"]}
            example: {job: j-0a1b2c3d, data: "ls\n"}
      responses:
        "200": {$ref: "#/components/responses/JobStatus"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/job_signal:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: job_signal
      summary: Send a signal to a job's process group
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [job, signal]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                job: {type: string}
                signal: {type: [string, integer], description: "A number, or a name such as TERM"}
            example: {job: j-0a1b2c3d, signal: TERM}
      responses:
        "200": {$ref: "#/components/responses/JobStatus"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/snapshot:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: snapshot
      summary: Commit a generation
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Saved"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/close:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: close
      summary: Save the session and release its worker
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Saved"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/fork:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: fork
      summary: Copy a generation into a new session
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                new: {$ref: "#/components/schemas/OptionalName"}
                generation: {type: [integer, "null"], minimum: 0}
      responses:
        "200": {$ref: "#/components/responses/Opened"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/rewind:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: rewind
      summary: Add a generation that holds what an earlier one held
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [generation]
              patternProperties: {"^request_id$": {$ref: "#/components/schemas/OptionalRequestId"}}
              properties:
                generation: {$ref: "#/components/schemas/Count"}
      responses:
        "200": {$ref: "#/components/responses/Opened"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/pin:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: pin
      summary: Keep a generation from being pruned, or let it go
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [generation]
              patternProperties: {"^request_id$": {$ref: "#/components/schemas/OptionalRequestId"}}
              properties:
                generation: {$ref: "#/components/schemas/Count"}
                pinned: {type: [boolean, "null"]}
      responses:
        "200": {$ref: "#/components/responses/Pinned"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/diff:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: diff
      summary: List the files and variables that have changed since a fork began
      parameters:
        - {$ref: "#/components/parameters/Generation"}
        - {name: patch, in: query, schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Diff"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: diff_with
      summary: List the files and variables that differ from a base
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                generation: {type: [integer, "null"], minimum: 0}
                base: {$ref: "#/components/schemas/BaseChoice"}
                paths: {$ref: "#/components/schemas/OptionalDataList"}
                patch: {type: [boolean, "null"]}
      responses:
        "200": {$ref: "#/components/responses/Diff"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/merge:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: merge
      summary: Take another session's changes, three ways and by whole files
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [source]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                source: {$ref: "#/components/schemas/Name"}
                base: {$ref: "#/components/schemas/BaseChoice"}
                paths: {$ref: "#/components/schemas/OptionalDataList"}
                force: {type: [boolean, "null"]}
                variables: {type: [boolean, "null"]}
      responses:
        "200": {$ref: "#/components/responses/Merged"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/history:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: history
      summary: List the generations
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                required: [generations]
                properties:
                  generations:
                    type: array
                    items:
                      type: object
                      required: [generation, time, code, status, size, bytes, pinned]
                      properties:
                        generation: {$ref: "#/components/schemas/Count"}
                        time: {type: number}
                        code: {type: string}
                        status: {type: string}
                        pinned: {type: boolean}
                        size: {$ref: "#/components/schemas/Count"}
                        bytes: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/vars:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: vars
      summary: List a generation's variables
      parameters: [{$ref: "#/components/parameters/Generation"}]
      responses:
        "200":
          description: From the snapshot's index
          content:
            application/json:
              schema:
                type: object
                required: [generation, variables, truncated, lost]
                properties:
                  truncated: {type: boolean, description: "The list reached its bound of about 1 MiB, and stops there"}
                  generation: {$ref: "#/components/schemas/Count"}
                  lost: {$ref: "#/components/schemas/Lost"}
                  variables:
                    type: array
                    items:
                      type: object
                      required: [name, type, size, preview]
                      properties:
                        name: {type: string}
                        type: {type: string}
                        size: {type: [integer, "null"]}
                        preview: {type: string}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/export:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: export
      summary: Read a piece of a snapshot
      parameters:
        - {$ref: "#/components/parameters/Generation"}
        - {name: cursor, in: query, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: Until the cursor is null, ask again with it and with this generation
          content:
            application/json:
              schema:
                type: object
                required: [generation, size, cursor, data]
                properties:
                  generation: {$ref: "#/components/schemas/Count"}
                  size: {$ref: "#/components/schemas/Count"}
                  cursor: {type: [integer, "null"]}
                  data: {$ref: "#/components/schemas/Bytes"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/import:
    parameters: [{$ref: "#/components/parameters/Session"}]
    put:
      operationId: import
      summary: Send a snapshot, whole or a piece at a time
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/Offset"}
        - {name: more, in: query, description: True on all pieces but the last, schema: {type: boolean}}
      requestBody: {$ref: "#/components/requestBodies/Raw"}
      responses:
        "200":
          description: After the last piece, with the session and its new generation
          content:
            application/json:
              schema:
                type: object
                required: [received]
                properties:
                  received: {$ref: "#/components/schemas/Count"}
                  session: {$ref: "#/components/schemas/Name"}
                  generation: {$ref: "#/components/schemas/Count"}
                  lost: {$ref: "#/components/schemas/Lost"}
                  warnings: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/files:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: list_files
      summary: List the workspace, or a folder in it
      parameters:
        - {name: path, in: query, schema: {type: string}}
        - {name: depth, in: query, description: How many levels, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: Everything below it
          content:
            application/json:
              schema:
                type: object
                required: [files]
                properties:
                  files:
                    type: array
                    items: {$ref: "#/components/schemas/File"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/file:
    parameters:
      - {$ref: "#/components/parameters/Session"}
      - {name: path, in: query, required: true, schema: {type: string}, example: notes.txt}
    get:
      operationId: read_file
      summary: Read at most 32 MiB of a file
      parameters:
        - {$ref: "#/components/parameters/Offset"}
        - {name: length, in: query, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: Its bytes
          headers:
            Cellkeep-File-Size:
              description: Of the whole file
              required: true
              schema: {type: integer}
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: write_file
      summary: Replace a file, or write at an offset
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/Offset"}
        - {name: in_place, in: query, description: Keep the file itself as a shell does, schema: {type: boolean}}
      requestBody: {$ref: "#/components/requestBodies/Raw"}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: remove_file
      summary: Remove a file or a folder
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/stat_file:
    parameters: [{$ref: "#/components/parameters/Session"}]
    get:
      operationId: stat_file
      summary: Describe a file, a folder or a link
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}, example: "."}
        - {name: follow, in: query, description: Describe what a link leads to, schema: {type: boolean}}
      responses:
        "200":
          description: What it is
          content:
            application/json:
              schema: {$ref: "#/components/schemas/File"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/make_folder:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: make_folder
      summary: Make a folder, and those above it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                path: {$ref: "#/components/schemas/Data"}
            example: {path: out}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/move_file:
    parameters: [{$ref: "#/components/parameters/Session"}]
    post:
      operationId: move_file
      summary: Give a file or a folder another name
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path, target]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                path: {$ref: "#/components/schemas/Data"}
                target: {$ref: "#/components/schemas/Data"}
            example: {path: out, target: results}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sessions/{session}/folder:
    parameters:
      - {$ref: "#/components/parameters/Session"}
      - {name: path, in: query, schema: {type: string}}
    get:
      operationId: read_folder
      summary: Fetch a folder of any size as a tar archive
      parameters:
        - {name: gzip, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: The archive. A failure after it has begun breaks the connection.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: write_folder
      summary: Unpack a tar archive of any size, plain or gzipped, as one generation
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody: {$ref: "#/components/requestBodies/Raw"}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: write_folder_by_post
      summary: The same as PUT, with any Content-Type, for `curl --data-binary`
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody: {$ref: "#/components/requestBodies/Raw"}
      responses:
        "200": {$ref: "#/components/responses/Changed"}
        default: {$ref: "#/components/responses/Error"}

  /v1/resolve:
    post:
      operationId: resolve
      summary: Find package.module:function without running it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [ref]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                ref: {type: string}
                paths: {$ref: "#/components/schemas/OptionalDataList"}
                include: {$ref: "#/components/schemas/OptionalDataList"}
            example: {ref: "json:dumps"}
      responses:
        "200":
          description: Where it is
          content:
            application/json:
              schema:
                type: object
                required: [kind, origin, project, files, warnings]
                properties:
                  kind: {enum: [stdlib, installed, local]}
                  origin: {$ref: "#/components/schemas/OptionalData"}
                  project: {$ref: "#/components/schemas/OptionalData"}
                  files: {type: array, items: {$ref: "#/components/schemas/Data"}}
                  warnings: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}

  /v1/grade:
    post:
      operationId: grade
      summary: Grade one sample against one problem
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [problem, sample]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                problem: {type: object, description: A row of a problems file}
                sample: {type: object, description: "A row with `completion`, `solution`, `files` or `session`"}
                timeout: {$ref: "#/components/schemas/Seconds"}
                memory: {type: [integer, "null"], minimum: 0}
                one_process: {type: [boolean, "null"]}
                extract: {type: [boolean, "null"], description: Take the code out of a chat reply}
                compare: {enum: [lines, tokens, null], description: How a script's output is compared}
                tolerance: {type: [number, "null"], minimum: 0, description: Absolute or relative; implies tokens}
                strict: {type: [boolean, "null"], description: None of the APPS harness's leniencies}
                all_tests: {type: [boolean, "null"], description: "Run on after a failure, and add `score` and `tests`"}
                details: {type: [boolean, "null"], description: Add `message` and `seconds` to each of `tests`}
            example:
              problem: {prompt: "def one():\n", entry_point: one, test: "def check(f):\n    assert f() == 1\n"}
              sample: {completion: "    return 1\n"}
      responses:
        "200":
          description: The checker's verdict
          content:
            application/json:
              schema:
                type: object
                required: [passed, result, kind, usage]
                properties:
                  passed: {type: boolean}
                  result: {type: string}
                  kind: {type: string}
                  score: {type: number, minimum: 0, maximum: 1}
                  tests:
                    type: array
                    items:
                      type: object
                      required: [name, passed, kind]
                      properties:
                        name: {type: string}
                        passed: {type: boolean}
                        kind: {type: string}
                        message: {type: string}
                        seconds: {type: number}
                  usage: {$ref: "#/components/schemas/Usage"}
        default: {$ref: "#/components/responses/Error"}

  /run_code:
    post:
      operationId: run_code
      summary: Run a script once, as SandboxFusion does
      description: >-
        Scripts share the cores in time slices, and one whose client has left is stopped. A limit above the profile's
        is lowered, and the reply's `message` says so.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                request_id: {$ref: "#/components/schemas/OptionalRequestId"}
                code: {type: string}
                language: {type: [string, "null"], default: python}
                stdin: {type: [string, "null"]}
                run_timeout: {type: [number, "null"], default: 10, description: Seconds in which the script has a core}
                compile_timeout: {type: [number, "null"], description: Unused}
                memory_limit_MB: {type: [number, "null"], default: -1}
                files:
                  type: [object, "null"]
                  additionalProperties: {type: [string, "null"], contentEncoding: base64}
                fetch_files: {type: [array, "null"], items: {type: string}}
            example: {code: "print(input())", language: python, stdin: "hi"}
      responses:
        "200": {$ref: "#/components/responses/RunCode"}
        "504": {$ref: "#/components/responses/RunCode"}
        default: {$ref: "#/components/responses/Error"}

  /v1/ping:
    get:
      operationId: ping
      security: []
      responses:
        "200":
          description: It is up
          content:
            application/json:
              schema: {const: pong}
        default: {$ref: "#/components/responses/Error"}

  /healthz:
    get:
      operationId: health
      summary: Whether the loop answers
      security: []
      responses:
        "200": {$ref: "#/components/responses/Status"}
        default: {$ref: "#/components/responses/Error"}

  /readyz:
    get:
      operationId: ready
      summary: Whether the store answers, and the server is not stopping
      security: []
      responses:
        "200": {$ref: "#/components/responses/Status"}
        default: {$ref: "#/components/responses/Error"}

  /metrics:
    get:
      operationId: metrics
      security: []
      responses:
        "200":
          description: Prometheus's text format
          content:
            text/plain:
              schema: {type: string}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same as `request_id`, which may also be in the query. A repeat gets the first reply and runs nothing.
      schema: {$ref: "#/components/schemas/RequestId"}
    Request: {name: request, in: path, required: true, schema: {$ref: "#/components/schemas/RequestId"}}
    Session: {name: session, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: demo}
    Generation: {name: generation, in: query, schema: {$ref: "#/components/schemas/Count"}}
    Offset: {name: offset, in: query, schema: {$ref: "#/components/schemas/Count"}}

  requestBodies:
    Message:
      required: true
      content:
        application/msgpack:
          schema: {type: string, format: binary}
        application/octet-stream:
          schema: {type: string, format: binary}
    Raw:
      content:
        application/octet-stream:
          schema: {type: string, format: binary}

  responses:
    UnderWay:
      description: The request was under way. Otherwise the status is 404.
      content:
        application/json:
          schema: {type: object, maxProperties: 0}
    Error:
      description: A refusal or a failure. Even a request that is not valid HTTP gets this form.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [code, message]
                properties:
                  code: {type: string}
                  message: {type: string}
                  errno: {type: string, description: The name of a file error's cause, example: ENOENT}
    Status:
      description: It is well
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: {enum: [ok, ready]}
    Opened:
      description: The session
      content:
        application/json:
          schema:
            type: object
            required: [session, generation, restored, lost, warnings]
            properties:
              session: {$ref: "#/components/schemas/Name"}
              generation: {$ref: "#/components/schemas/Count"}
              restored: {type: boolean}
              restored_from: {$ref: "#/components/schemas/RestoredFrom"}
              lost: {$ref: "#/components/schemas/Lost"}
              warnings: {$ref: "#/components/schemas/Strings"}
    Pinned:
      description: The pin
      content:
        application/json:
          schema:
            type: object
            required: [generation, pinned]
            properties:
              generation: {$ref: "#/components/schemas/Count"}
              pinned: {type: boolean}
    Diff:
      description: What differs
      content:
        application/json:
          schema:
            type: object
            required: [generation, base, files, variables, patch]
            properties:
              generation: {$ref: "#/components/schemas/Count"}
              base: {$ref: "#/components/schemas/Base"}
              files:
                type: array
                items:
                  type: object
                  required: [path, change]
                  properties:
                    path: {$ref: "#/components/schemas/Data"}
                    change: {enum: [added, changed, removed]}
              variables:
                type: array
                items:
                  type: object
                  required: [name, change]
                  properties:
                    name: {type: string}
                    change: {enum: [added, changed, removed]}
              patch: {type: [string, "null"], description: For `git apply`}
    Merged:
      description: What was merged
      content:
        application/json:
          schema:
            type: object
            required: [written, removed, conflicts, generation, base, lost, warnings]
            properties:
              written: {type: array, items: {$ref: "#/components/schemas/Data"}}
              removed: {type: array, items: {$ref: "#/components/schemas/Data"}}
              conflicts: {type: array, items: {$ref: "#/components/schemas/Data"}}
              generation: {$ref: "#/components/schemas/Count"}
              base: {$ref: "#/components/schemas/Base"}
              restored_from: {$ref: "#/components/schemas/RestoredFrom"}
              lost: {$ref: "#/components/schemas/Lost"}
              warnings: {$ref: "#/components/schemas/Strings"}
    JobStatus:
      description: The job as it was when the request came
      content:
        application/json:
          schema: {$ref: "#/components/schemas/JobStatus"}
    Saved:
      description: The newest generation
      content:
        application/json:
          schema:
            type: object
            required: [generation, lost, warnings]
            properties:
              generation: {$ref: "#/components/schemas/Count"}
              bytes: {$ref: "#/components/schemas/Count"}
              restored_from: {$ref: "#/components/schemas/RestoredFrom"}
              lost: {$ref: "#/components/schemas/Lost"}
              warnings: {$ref: "#/components/schemas/Strings"}
    Changed:
      description: The session after the change
      content:
        application/json:
          schema:
            type: object
            required: [state, generation]
            properties:
              size: {$ref: "#/components/schemas/Count"}
              state: {enum: [saved, kept]}
              restored_from: {$ref: "#/components/schemas/RestoredFrom"}
              generation: {$ref: "#/components/schemas/Count"}
              warnings:
                description: Only if the state is `kept` because a save ran short of the session's limits. It says why.
                type: array
                items: {type: string}
                minItems: 1
                maxItems: 1
    Result:
      description: >
        The result. With `stream`, lines of JSON instead: {"output": {session, stream, data}} as the code
        prints, and last {"result": ...} or {"error": ...}.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Result"}
        application/x-ndjson: {}
    RunCode:
      description: The outcome. 504 means that the server is stopping, and is the status that verl retries.
      content:
        application/json:
          schema:
            type: object
            required: [status, message, compile_result, run_result, executor_pod_name, files]
            properties:
              status: {enum: [Success, Failed, SandboxError], description: Never Success if stdout was truncated}
              message: {type: string, description: "Why there is no result, or which limit was lowered or passed"}
              compile_result: {type: "null"}
              executor_pod_name: {type: "null"}
              files: {type: object}
              run_result:
                type: object
                required: [status, execution_time, return_code, stdout, stderr]
                properties:
                  status: {enum: [Finished, TimeLimitExceeded, Error]}
                  execution_time: {type: number}
                  return_code: {type: [integer, "null"]}
                  stdout: {type: string}
                  stderr: {type: string}

  schemas:
    RequestId: {type: string, minLength: 1, maxLength: 255, description: Up to 255 bytes with no control character}
    OptionalRequestId: {anyOf: [{$ref: "#/components/schemas/RequestId"}, {type: "null"}]}
    File:
      type: object
      required: [path, type, size, mode, modified]
      properties:
        path: {$ref: "#/components/schemas/Data"}
        type: {type: string}
        size: {$ref: "#/components/schemas/Count"}
        mode: {$ref: "#/components/schemas/Count"}
        modified: {type: number}
        target:
          description: What a link holds. Only stat_file gives it.
          anyOf: [{$ref: "#/components/schemas/Data"}, {type: "null"}]
    Name: {type: string, pattern: "^[A-Za-z0-9_][A-Za-z0-9_.-]*$", minLength: 1, maxLength: 128}
    OptionalName:
      anyOf: [{$ref: "#/components/schemas/Name"}, {type: "null"}]
    Base:
      type: object
      required: [session, generation]
      properties:
        session: {$ref: "#/components/schemas/Name"}
        generation: {$ref: "#/components/schemas/Count"}
    BaseChoice:
      type: [object, "null"]
      additionalProperties: false
      properties:
        session: {$ref: "#/components/schemas/OptionalName"}
        generation: {type: [integer, "null"], minimum: 0}
    Labels: {type: object, propertyNames: {minLength: 1}, additionalProperties: {type: string}}
    OptionalLabels: {anyOf: [{$ref: "#/components/schemas/Labels"}, {type: "null"}]}
    Listed:
      type: object
      required: [session, generation, size, created, updated]
      properties:
        session: {$ref: "#/components/schemas/Name"}
        generation: {$ref: "#/components/schemas/Count"}
        size: {$ref: "#/components/schemas/Count"}
        created: {type: number}
        updated: {type: number}
        labels: {$ref: "#/components/schemas/Labels"}
    RestoredFrom: {enum: [image, snapshot], description: Only if this request restored the session}
    Count: {type: integer, minimum: 0}
    Seconds: {type: [number, "null"], minimum: 0.001}
    Strings: {type: array, items: {type: string}}
    Bytes:
      type: object
      additionalProperties: false
      required: [$bytes]
      properties:
        $bytes: {type: string, contentEncoding: base64}
    Data:
      anyOf: [{type: string}, {$ref: "#/components/schemas/Bytes"}]
    OptionalData:
      anyOf: [{$ref: "#/components/schemas/Data"}, {type: "null"}]
    OptionalDataList: {type: [array, "null"], items: {$ref: "#/components/schemas/Data"}}
    OnTimeout: {enum: [rollback, interrupt, null]}
    Environment: {type: [object, "null"], additionalProperties: {$ref: "#/components/schemas/Data"}}
    JobStatus:
      type: object
      required: [running, exit_code, cause]
      properties:
        running: {type: boolean}
        exit_code: {type: [integer, "null"]}
        cause: {type: [string, "null"], description: "Why cellkeep ended the job, if it did"}
    Suspend: {type: [boolean, "null"], description: "Reply with `pending` when the run waits for host functions"}
    Functions:
      description: Host functions. HTTP cannot call back, so any need `suspend`.
      type: [array, "null"]
      maxItems: 4096
      items:
        oneOf:
          - type: string
          - type: object
            additionalProperties: false
            required: [name]
            properties:
              name: {type: string}
              async: {type: [boolean, "null"]}
              doc: {type: [string, "null"]}
              signature: {type: [string, "null"], example: "(city: str, days=1) -> dict"}
    Answer:
      oneOf:
        - type: object
          additionalProperties: false
          required: [id, value]
          properties:
            id: {type: integer}
            value: {}
            error: {type: "null"}
        - type: object
          additionalProperties: false
          required: [id, error]
          properties:
            id: {type: integer}
            value: {type: "null"}
            error:
              type: [string, object]
              additionalProperties: false
              properties:
                type: {type: [string, "null"]}
                message: {type: [string, "null"]}
    Limits:
      type: [object, "null"]
      additionalProperties: false
      properties:
        timeout: {$ref: "#/components/schemas/Seconds"}
        cpu: {$ref: "#/components/schemas/Seconds"}
        host_timeout: {$ref: "#/components/schemas/Seconds"}
        job_time: {$ref: "#/components/schemas/Seconds"}
        host_calls: {type: [integer, "null"], minimum: 0}
        memory: {type: [integer, "null"], minimum: 8388608}
        processes: {type: [integer, "null"], minimum: 1}
        disk: {type: [integer, "null"], minimum: 4096}
        files: {type: [integer, "null"], minimum: 1}
        output: {type: [integer, "null"], minimum: 0, maximum: 8388608}
        generations: {type: [integer, "null"], minimum: 1}
    Lost:
      type: array
      items:
        type: object
        required: [name, type, reason]
        properties:
          name: {type: string}
          type: {type: string}
          reason: {type: string}
    Usage:
      type: object
      required: [wall, cpu]
      properties:
        wall: {type: number}
        cpu: {type: number}
        memory: {type: integer}
    Result:
      type: object
      required: [status, stdout, stderr, truncated, value, repr, error, exit_code, signal, state, generation, lost,
                 warnings, displays, usage]
      properties:
        status: {enum: [ok, error, exit, timeout, memory, crashed, cancelled, suspended]}
        restored_from: {$ref: "#/components/schemas/RestoredFrom"}
        stdout: {$ref: "#/components/schemas/Data"}
        stderr: {$ref: "#/components/schemas/Data"}
        truncated: {type: boolean}
        value: {}
        repr: {type: [string, "null"]}
        error:
          type: [object, "null"]
          required: [type, message, traceback]
          properties:
            type: {type: string}
            message: {type: string}
            traceback: {type: string}
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        state: {enum: [saved, kept, rolled_back]}
        generation: {$ref: "#/components/schemas/Count"}
        lost: {$ref: "#/components/schemas/Lost"}
        warnings: {$ref: "#/components/schemas/Strings"}
        displays: {type: array, items: {type: object}}
        network:
          description: What the run reached or was refused. Only if the profile allows a host.
          type: array
          items:
            type: object
            required: [host, port, allowed, sent, received]
            properties:
              host: {type: string}
              port: {type: integer}
              allowed: {type: boolean}
              sent: {type: integer}
              received: {type: integer}
        pending:
          description: Only if the status is `suspended`
          type: array
          items:
            type: object
            required: [id, name, args, kwargs]
            properties:
              id: {$ref: "#/components/schemas/Count"}
              name: {type: string}
              args: {type: array}
              kwargs: {type: object}
        outputs:
          description: Only for a notebook cell. The bytes in `data` are plain base64.
          type: array
          items:
            oneOf:
              - type: object
                required: [type, text]
                properties:
                  type: {enum: [stdout, stderr]}
                  text: {type: string}
              - type: object
                required: [type, data]
                properties:
                  type: {enum: [display, result]}
                  data: {type: object}
        usage: {$ref: "#/components/schemas/Usage"}
