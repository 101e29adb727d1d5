openapi: 3.1.0
info:
  title: Ardea
  version: "1"
  description: >-
    Served by each topology's master, and for all topologies by `ardea ui`. Times are seconds since 1970, durations
    are seconds, sizes are bytes, and rates are for one second. A number that isn't known is null.
security: [{token: []}, {kerberos: []}]
paths:
  /api/v1/session:
    get:
      summary: Who is asking, and what serves them
      responses:
        "200":
          description: The session
          content:
            application/json:
              schema:
                type: object
                required: [user, is_tracker, expires]
                properties:
                  user: {type: string}
                  is_tracker: {type: boolean, description: "If not, there is one topology"}
                  expires: {$ref: "#/components/schemas/Number"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies:
    get:
      summary: The topologies that the user may see, running or ended
      parameters:
        - {name: role, in: query, schema: {type: string}}
        - {name: environment, in: query, schema: {type: string}}
      responses:
        "200":
          description: In the order of their clusters and names
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [name, cluster, role, environment, state, containers, instances, rate, verdict]
                  properties:
                    name: {type: string}
                    cluster: {type: string, description: CLUSTER/ROLE/ENV}
                    role: {type: string}
                    environment: {type: string}
                    state: {$ref: "#/components/schemas/State"}
                    containers: {type: integer}
                    instances: {type: integer}
                    rate: {type: number, description: The records that its spouts read}
                    verdict: {type: [string, "null"], description: "Why it failed, or what holds it back most"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}:
    parameters: &topology
      - {name: name, in: path, required: true, schema: {type: string}}
      - name: cluster
        in: query
        description: CLUSTER/ROLE/ENV, where more than one topology has the name
        schema: {type: string}
    get:
      summary: A topology as it is now
      responses:
        "200":
          description: The topology
          content: {application/json: {schema: {$ref: "#/components/schemas/Topology"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/history:
    parameters: *topology
    get:
      summary: A component's readings, oldest first, since its master started
      parameters:
        - {name: component, in: query, required: true, schema: {type: string}}
        - name: long
          in: query
          description: One for each minute of 12 hours, and not one for every 2 seconds of 10 minutes
          schema: {type: boolean}
      responses:
        "200":
          description: The readings
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Reading"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/partitions:
    parameters: *topology
    get:
      summary: Which instance of each source reads which partitions
      responses:
        "200":
          description: One for each instance
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [component, index, container, count, names]
                  properties:
                    component: {type: string}
                    index: {type: integer}
                    container: {type: integer}
                    count: {type: integer}
                    names: {type: array, items: {type: string}, description: The first 100}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/configuration:
    parameters: *topology
    get:
      summary: The settings as they were written, with secrets hidden
      responses:
        "200":
          description: The topology's, with a null component, and then each component's
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [component, settings]
                  properties:
                    component: {type: [string, "null"]}
                    settings: {type: object, additionalProperties: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/logs:
    parameters: *topology
    get:
      summary: The last lines of each log
      parameters:
        - name: log
          in: query
          description: "A component, an instance such as `counts[1]`, `master` or `container-ID`"
          schema: {type: string}
      responses:
        "200":
          description: At most 1,000 lines, log after log
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [log, line]
                  properties: {log: {type: string}, line: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/dead-letters:
    parameters: *topology
    get:
      summary: The records that have been set aside
      parameters: [{name: component, in: query, schema: {type: string}}]
      responses:
        "200":
          description: At most 200, the latest of each instance first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [component, kind, reason, position, record]
                  properties:
                    component: {type: string}
                    kind: {enum: [late, bad]}
                    reason: {type: string}
                    position: {type: string}
                    record: {type: string, description: As JSON}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/tuples:
    parameters: *topology
    get:
      summary: A sample of what a component emits
      description: Asking has it sampled for a few seconds, so the first answer is often empty. Ask each second.
      parameters: [{name: component, in: query, required: true, schema: {type: string}}]
      responses:
        "200":
          description: The latest 100, oldest first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [number, index, stream, record]
                  properties:
                    number: {type: integer, description: Grows with each}
                    index: {type: integer, description: The instance}
                    stream: {type: string}
                    record: {type: string, description: "As JSON, cut off after 2,000 characters"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/activate:
    parameters: *topology
    post:
      summary: Lets the spouts emit again
      responses: &changed
        "200":
          description: It has been done
          content:
            application/json:
              schema: {type: object, required: [state], properties: {state: {$ref: "#/components/schemas/State"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/topologies/{name}/deactivate:
    parameters: *topology
    post: {summary: Pauses the spouts, responses: *changed}
  /api/v1/topologies/{name}/kill:
    parameters: *topology
    post: {summary: "Stops it at a checkpoint, and keeps its state", responses: *changed}
  /api/v1/topologies/{name}/rescale:
    parameters: *topology
    post:
      summary: Gives components other numbers of instances, and answers once that has committed
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [parallelism]
              properties: {parallelism: {type: object, additionalProperties: {type: integer, minimum: 1}}}
      responses: *changed
  /api/v1/openapi.json:
    get:
      summary: This description
      responses: {"200": {description: As JSON}, default: {$ref: "#/components/responses/Error"}}
  /metrics:
    get:
      summary: The metrics of each running topology that the user may see
      responses: {"200": {description: In Prometheus's text format}, default: {$ref: "#/components/responses/Error"}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "From `ardea token`. A GET may have it as `?token=` instead"}
    kerberos: {type: http, scheme: negotiate}
  responses:
    Error:
      description: >-
        401 without credentials, 403 without the right, 404 for an unknown name, 400 for another mistake, and 502
        if the master doesn't answer or a change is given up
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
  schemas:
    Number: {type: [number, "null"]}
    State: {enum: [starting, running, paused, stopped, finished, failed]}
    Reading:
      type: object
      description: What a component's instances have lately done
      required: [time, in, out, set_aside, busy, blocked, cpu, memory]
      properties:
        time: {type: number}
        in: {type: number, description: "The rate of tuples executed, or of a spout's records read"}
        out: {type: number, description: The rate of tuples emitted}
        set_aside: {type: number, description: The rate of late and bad records}
        busy: {type: number, description: "The part of the time, from 0 to 1, that its busiest instance has worked"}
        blocked: {type: number, description: The most that one has waited for its readers}
        execute_p50: {$ref: "#/components/schemas/Number"}
        execute_p99: {$ref: "#/components/schemas/Number"}
        latency_p50: {$ref: "#/components/schemas/Number", description: From a spout to here}
        latency_p99: {$ref: "#/components/schemas/Number"}
        watermark: {$ref: "#/components/schemas/Number"}
        backlog: {$ref: "#/components/schemas/Number", description: "What a source has yet to read: messages, or bytes"}
        cpu: {type: number, description: In cores}
        memory: {type: number}
    Topology:
      type: object
      required: [name, cluster, state, error, is_live, may_operate, time, update, verdict, components, instances,
                 containers, checkpoints, failures, gauges]
      properties:
        name: {type: string}
        cluster: {type: string}
        state: {$ref: "#/components/schemas/State"}
        error: {type: [string, "null"], description: "Why it failed, with the trace"}
        is_live: {type: boolean, description: "If not, this is what was last stored, and there are no readings"}
        may_operate: {type: boolean, description: Whether the user may change it}
        time: {type: number}
        update: {type: [string, "null"], description: The change of plan that is under way}
        verdict:
          type: object
          description: What `ardea why` says
          required: [summary, findings]
          properties:
            summary: {type: string}
            findings:
              type: array
              description: Worst first
              items:
                type: object
                required: [cause, component, summary, evidence, advice, command]
                properties:
                  cause: {type: string}
                  component: {type: [string, "null"]}
                  summary: {type: string}
                  evidence: {type: string}
                  advice: {type: string}
                  command: {type: string}
        components:
          type: array
          items:
            type: object
            required: [name, kind, parallelism, inputs, in, out, acked, failed, late, bad, metrics, now]
            properties:
              name: {type: string}
              kind: {enum: [source, spout, bolt, sink]}
              parallelism: {type: integer}
              inputs:
                type: array
                description: Only those of a topology of Storm's can form a cycle
                items:
                  type: object
                  required: [from, grouping, rate]
                  properties:
                    from: {type: string}
                    grouping: {type: string}
                    rate: {$ref: "#/components/schemas/Number"}
              in: {type: integer, description: This and the next five are counts for the whole job}
              out: {type: integer}
              acked: {type: integer}
              failed: {type: integer}
              late: {type: integer}
              bad: {type: integer}
              metrics: {type: object, additionalProperties: {type: number}, description: The user's own}
              now: {oneOf: [{$ref: "#/components/schemas/Reading"}, {type: "null"}]}
        instances:
          type: array
          items:
            type: object
            required: [component, index, container, pid, restarts, busy, blocked, rate, cpu, memory]
            properties:
              component: {type: string}
              index: {type: integer}
              container: {type: integer}
              pid: {type: [integer, "null"]}
              restarts: {type: integer}
              busy: {$ref: "#/components/schemas/Number"}
              blocked: {$ref: "#/components/schemas/Number"}
              rate: {$ref: "#/components/schemas/Number"}
              cpu: {$ref: "#/components/schemas/Number"}
              memory: {$ref: "#/components/schemas/Number"}
        containers:
          type: array
          items:
            type: object
            required: [id, host, pid, restarts]
            properties:
              id: {type: integer}
              host: {type: [string, "null"]}
              pid: {type: [integer, "null"]}
              restarts: {type: integer}
        checkpoints:
          type: object
          required: [count, latest]
          properties:
            count: {type: integer, description: How many the job has committed}
            latest:
              type: array
              description: "At most 100, oldest first. An idle job has none, nor has one that isn't exactly-once"
              items:
                type: object
                required: [number, time, seconds, bytes]
                properties:
                  number: {type: integer}
                  time: {type: number}
                  seconds: {type: number}
                  bytes: {type: integer, description: Of all the state}
        failures:
          type: array
          description: The latest 100 failures and changes, oldest first. A text may have a trace after its first line
          items:
            type: object
            required: [number, time, text]
            properties:
              number: {type: integer}
              time: {$ref: "#/components/schemas/Number"}
              text: {type: string}
        gauges: {type: object, additionalProperties: {type: number}, description: "The master's, about containers"}
