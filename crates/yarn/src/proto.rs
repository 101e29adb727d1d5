//! The fields of YARN's messages that this crate uses. One that is `required` here is always sent,
//! and reads as its type's default when it is absent.

use crate::ids::ApplicationId;

macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty = $label:ident $kind:ident,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($kind, $label, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    AttemptId {
        1 application: ApplicationId = required message,
        2 number: u32 = required uint32,
    }
    ContainerId {
        2 attempt: AttemptId = required message,
        3 number: u64 = required uint64,
    }
    Resource {
        1 megabytes: u64 = required uint64,
        2 cores: u32 = required uint32,
    }
    Priority {
        1 priority: i32 = required int32,
    }
    NodeId {
        1 host: String = required string,
        2 port: i32 = required int32,
    }
    Token {
        1 identifier: Vec<u8> = required bytes,
        2 password: Vec<u8> = required bytes,
        3 kind: String = required string,
        4 service: String = required string,
    }
    NodeToken {
        1 node: NodeId = required message,
        2 token: Token = required message,
    }
    NodeReport {
        1 node: NodeId = required message,
        3 rack: String = required string,
        7 state: i32 = required int32,
    }
    Container {
        1 id: ContainerId = required message,
        2 node: NodeId = required message,
        6 token: Token = required message,
        8 request: i64 = required int64,
    }
    ContainerStatus {
        1 id: ContainerId = required message,
        3 diagnostics: String = required string,
        4 exit_status: Option<i32> = optional int32,
    }
    Url {
        1 scheme: String = required string,
        2 host: Option<String> = optional string,
        3 port: i32 = required int32,
        4 file: String = required string,
    }
    LocalResource {
        1 url: Url = required message,
        2 size: u64 = required uint64,
        3 timestamp: u64 = required uint64,
        4 kind: i32 = required int32,
        5 visibility: i32 = required int32,
    }
    NamedResource {
        1 name: String = required string,
        2 resource: LocalResource = required message,
    }
    Variable {
        1 name: String = required string,
        2 value: String = required string,
    }
    LaunchContext {
        1 resources: Vec<NamedResource> = repeated message,
        2 tokens: Option<Vec<u8>> = optional bytes,
        4 environment: Vec<Variable> = repeated message,
        5 command: Vec<String> = repeated string,
    }

    NewApplication {
        1 id: ApplicationId = required message,
        2 maximum: Resource = required message,
    }
    Submission {
        1 id: ApplicationId = required message,
        2 name: String = required string,
        3 queue: Option<String> = optional string,
        5 master: LaunchContext = required message,
        8 attempts: u32 = required uint32,
        9 size: Resource = required message,
        10 kind: String = required string,
        11 keeps_containers: bool = required bool,
        12 tags: Vec<String> = repeated string,
        13 failures_count_for: u64 = required uint64,
        16 label: Option<String> = optional string,
    }
    SubmitRequest {
        1 submission: Submission = required message,
    }
    ApplicationRequest {
        1 id: ApplicationId = required message,
    }
    Report {
        3 queue: String = required string,
        8 state: i32 = required int32,
        10 diagnostics: String = required string,
        13 final_status: i32 = required int32,
    }
    ReportReply {
        1 report: Report = required message,
    }
    IsDone {
        1 is_done: bool = required bool,
    }
    NodesReply {
        1 nodes: Vec<NodeReport> = repeated message,
    }
    QueueRequest {
        1 name: String = required string,
        3 with_children: bool = required bool,
        4 recursive: bool = required bool,
    }
    Queue {
        1 name: String = required string,
        6 children: Vec<Queue> = repeated message,
    }
    QueueReply {
        1 queue: Queue = required message,
    }

    RegisterRequest {
        1 host: String = required string,
        2 port: i32 = required int32,
        3 tracking_url: String = required string,
    }
    RegisterReply {
        4 survivors: Vec<Container> = repeated message,
        6 node_tokens: Vec<NodeToken> = repeated message,
    }
    Ask {
        1 priority: Priority = required message,
        2 place: String = required string,
        3 size: Resource = required message,
        4 count: u32 = required uint32,
        5 relaxed: bool = required bool,
        8 request: i64 = required int64,
    }
    Blacklist {
        1 additions: Vec<String> = repeated string,
        2 removals: Vec<String> = repeated string,
    }
    AllocateRequest {
        1 asks: Vec<Ask> = repeated message,
        2 releases: Vec<ContainerId> = repeated message,
        3 blacklist: Blacklist = required message,
        4 response: i32 = required int32,
    }
    Doomed {
        1 id: ContainerId = required message,
    }
    StrictContract {
        1 containers: Vec<Doomed> = repeated message,
    }
    Contract {
        2 containers: Vec<Doomed> = repeated message,
    }
    Preemption {
        1 strict: StrictContract = required message,
        2 negotiable: Contract = required message,
    }
    AllocateReply {
        2 response: i32 = required int32,
        3 allocated: Vec<Container> = repeated message,
        4 completed: Vec<ContainerStatus> = repeated message,
        6 updated_nodes: Vec<NodeReport> = repeated message,
        7 nodes: u32 = required uint32,
        8 preemption: Preemption = required message,
        9 node_tokens: Vec<NodeToken> = repeated message,
        12 token: Option<Token> = optional message,
        17 survivors: Vec<Container> = repeated message,
    }
    FinishRequest {
        1 diagnostics: String = required string,
        3 final_status: i32 = required int32,
    }

    Start {
        1 context: LaunchContext = required message,
        2 token: Token = required message,
    }
    StartRequest {
        1 starts: Vec<Start> = repeated message,
    }
    Exception {
        1 message: String = required string,
    }
    StartFailure {
        2 exception: Exception = required message,
    }
    StartReply {
        3 failures: Vec<StartFailure> = repeated message,
    }
}

impl From<Token> for crate::Token {
    fn from(it: Token) -> Self {
        Self::new(it.identifier, it.password, it.kind, it.service)
    }
}

impl From<crate::Size> for Resource {
    fn from(crate::Size { megabytes, cores }: crate::Size) -> Self {
        Self { megabytes, cores }
    }
}

impl NodeId {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}
