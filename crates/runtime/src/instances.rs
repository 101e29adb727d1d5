//! A container's instances: starting them, moving them from one attempt and stage to the next in their
//! living processes, and passing the master's orders on to their boards.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ardea_instance::hosting::{Assignment, take_tuple_in_hand};
use ardea_linux::process;
use ardea_master::{ContainerPlan, Crash, InstanceReport, Life, Marks, Orders, Report, Start};
use ardea_plan::{InstanceId, MAX_NEIGHBOURS};
use ardea_state::Preload;
use ardea_transport::{Arena, Layout, Order};

use crate::Launcher;
use crate::member::{Member, PATIENCE};
use crate::stage::Stage;
use crate::stream_manager::{Input, Network};
use crate::supervisor::{KILLED, News};

/// Enough for two stages, and for the instances of a third that are yet to end. Those never used cost nothing.
const BOARDS: usize = 3 * (MAX_NEIGHBOURS + 1);
/// How long a stage's bridges have to let go of its rings.
const LINGER: Duration = Duration::from_secs(1);

pub struct Instances {
    pub stages: BTreeMap<u64, Stage>,
    /// By board. One that is in no stage is on its way out.
    members: BTreeMap<usize, Member>,
    arena: Arc<Arena>,
    /// For the next stage.
    layout: Layout,
    /// The stages that are over, and since when.
    spent: Vec<(Instant, Stage)>,
    launcher: Launcher,
    network: Option<Box<dyn Network>>,
    sender: Sender<Input>,
    /// The stage in force, with its losses and its marks.
    active: (u64, Vec<u64>, Vec<Marks>),
    /// The order to leave, while that stands.
    leave: Option<u64>,
    /// What to call when the report with this number is confirmed.
    waiting: Vec<(u64, Box<dyn FnOnce() + Send>)>,
    is_stopping: bool,
}

impl Drop for Instances {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Instances {
    pub fn new(
        launcher: Launcher,
        network: Option<Box<dyn Network>>,
        sender: Sender<Input>,
    ) -> io::Result<Self> {
        let ((arena, layout), (stages, members, spent, active, leave, waiting)) =
            (Arena::create(BOARDS)?, Default::default());
        let arena = Arc::new(arena);
        Ok(Self {
            stages,
            members,
            arena,
            layout,
            spent,
            launcher,
            network,
            sender,
            active,
            leave,
            waiting,
            is_stopping: false,
        })
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        for member in self.members.values_mut() {
            (member.next, member.parked) = (None, None);
            member.board.give(Order::Stop);
        }
    }

    /// Whether no instance has a process or a thread.
    pub fn is_empty(&self) -> bool {
        self.members.values().all(|it| it.pid().is_none())
    }

    fn board_of(&self, instance: InstanceId) -> Option<usize> {
        self.stages.values().find_map(|it| it.instances.get(&instance).copied())
    }

    /// Brings a report up to date with the boards.
    pub fn look(&mut self, report: &mut Report) {
        let own = self.stages.values().flat_map(|stage| {
            stage.instances.iter().map(|(it, &board)| {
                (*it, (board, stage.plan.components[it.component].kind.is_spout()))
            })
        });
        let own = BTreeMap::from_iter(own);
        // An instance's finish must never be reported without the finishes that led to it.
        let mut look = |&(board, is_spout): &_| {
            self.members.get_mut(&board).is_some_and(|it| it.look(is_spout, report.sequence))
        };
        while own.values().filter(|it| look(it)).count() > 0 {}
        report.instances =
            own.values().filter_map(|it| self.members[&it.0].report.clone()).collect();
        report.stages = self.stages.iter().map(|(&number, it)| (number, it.is_linked)).collect();
        let has_left =
            self.members.values().all(|it| it.stage != self.active.0 || !it.is_at_work());
        report.left = self.leave.filter(|_| has_left).unwrap_or_default();
        if self.stages.values().all(|it| self.launcher.isolates(&it.plan)) {
            self.members.values_mut().for_each(Member::enforce);
        }
        if self.spent.last().is_some_and(|it| it.0.elapsed() > LINGER) {
            self.tidy();
        }
    }

    /// Lets go of the stages that are over, and of their instances, once those have ended.
    fn tidy(&mut self) {
        let is_own = |board: &usize| {
            self.stages.values().any(|it| it.instances.values().any(|it| it == board))
        };
        if self.members.iter().any(|(board, it)| it.pid().is_some() && !is_own(board)) {
            return;
        }
        for (_, Stage { plan, instances, layout, .. }) in std::mem::take(&mut self.spent) {
            self.arena.remove(&layout);
            for (instance, board) in instances.into_iter().filter(|it| !is_own(&it.1)) {
                self.members.remove(&board);
                let is_back = self.stages.values().any(|it| it.instances.contains_key(&instance));
                self.launcher
                    .store
                    .evict(&self.launcher.folder(&plan.label(instance)), &|_| !is_back);
            }
        }
    }

    fn add_stage(&mut self, number: u64, part: ContainerPlan) -> io::Result<()> {
        let bridges =
            self.stages.values().chain(self.spent.iter().map(|it| &it.1)).map(|it| it.board);
        let bridges = Vec::from_iter(bridges);
        let free = (0..BOARDS).filter(|it| !self.members.contains_key(it) && !bridges.contains(it));
        let mut free = Vec::from_iter(free).into_iter();
        let mut take =
            || free.next().ok_or_else(|| io::Error::other("too many instances have yet to end"));
        let instances = part
            .instances
            .iter()
            .map(|&it| Ok((it, self.board_of(it).map_or_else(&mut take, Ok)?)));
        let boards = (instances.collect::<io::Result<BTreeMap<_, _>>>()?, take()?);
        for &board in boards.0.values() {
            self.members
                .entry(board)
                .or_insert_with(|| Member::new(self.arena.boards()[board].clone()));
        }
        let (stage, bridges) =
            Stage::lay_out((number, part), boards, (&self.arena, self.layout.next()))?;
        if let Some(network) = self.network.as_mut().filter(|_| !bridges.is_empty()) {
            network.start(number, bridges, self.arena.boards()[stage.board].clone());
        }
        self.layout = stage.layout.next();
        self.stages.insert(number, stage);
        Ok(())
    }

    fn drop_stage(&mut self, number: u64) {
        let Some(stage) = self.stages.remove(&number) else { return };
        self.network.iter_mut().for_each(|it| it.stop(number));
        for (&instance, board) in &stage.instances {
            let stays = self.board_of(instance).is_some();
            let Some(member) = self.members.get_mut(board) else { continue };
            member.forget();
            if !stays {
                member.interrupt();
                (member.next, member.parked) = (None, None);
            }
        }
        self.spent.push((Instant::now(), stage));
    }

    /// It says whether that may be news for the master.
    pub fn obey(&mut self, orders: Orders) -> io::Result<bool> {
        let mut is_news = !orders.stages.keys().eq(self.stages.keys())
            || orders.leave.as_ref().map(|it| it.0) != self.leave;
        let over = Vec::from_iter(
            self.stages.keys().copied().filter(|it| !orders.stages.contains_key(it)),
        );
        over.into_iter().for_each(|it| self.drop_stage(it));
        for (number, part) in orders.stages {
            part.filter(|_| !self.stages.contains_key(&number))
                .map_or(Ok(()), |it| self.add_stage(number, *it))?;
        }
        self.network.iter_mut().for_each(|it| it.meet(&orders.peers));
        let (before, losses, _) =
            std::mem::replace(&mut self.active, (orders.stage, orders.losses, orders.marks));
        for (instance, board) in
            self.stages.get(&orders.stage).into_iter().flat_map(|it| &it.instances)
        {
            let Some(member) = self.members.get_mut(board) else { continue };
            let known = losses.get(instance.component).filter(|_| before == orders.stage);
            if self.active.1[instance.component] > known.copied().unwrap_or_default() {
                member.board.give(Order::FailPending);
            }
            member.pause(orders.paused);
            member.board.sampled.store(orders.sampled.contains(instance), Relaxed);
            if let Some((_, closing)) = orders.leave.as_ref().filter(|it| self.leave != Some(it.0))
            {
                closing.contains(instance).then(|| member.board.give(Order::Close));
                member.next = None;
                member.interrupt();
            }
        }
        self.leave = orders.leave.map(|it| it.0);
        orders.starts.into_iter().for_each(|it| is_news |= self.start(it));
        orders.preloads.into_iter().for_each(|(instance, it)| self.preload(instance, it));
        for member in self.members.values_mut() {
            if member.confirm(orders.confirmed) {
                self.stages.values().for_each(|it| self.arena.boards()[it.board].doorbell.force());
            }
            (member.stage == orders.stage).then(|| member.mark(&self.active.2));
        }
        self.waiting
            .extract_if(.., |it| it.0 <= orders.confirmed)
            .for_each(|(_, confirm)| confirm());
        Ok(is_news)
    }

    /// It says whether that is new.
    fn start(
        &mut self,
        Start { instance, incarnation, finished, stage: number, attempt }: Start,
    ) -> bool {
        let Some((stage, &board)) =
            self.stages.get(&number).and_then(|it| Some((it, it.instances.get(&instance)?)))
        else {
            return false;
        };
        let Some(member) = self.members.get_mut(&board).filter(|_| !self.is_stopping) else {
            return false;
        };
        let (awaits, attempt) = (attempt.is_none().then_some(number), attempt.unwrap_or_default());
        let (old, is_running) = (member.report.clone(), member.pid().is_some());
        let is_known = |it: &InstanceReport| {
            it.incarnation > incarnation
                || it.incarnation == incarnation
                    && (it.attempt >= attempt.number || matches!(it.life, Life::Crashed(_)))
        };
        if old.as_ref().is_some_and(is_known) {
            return false;
        }
        let mut report = InstanceReport {
            attempt: attempt.number,
            ..InstanceReport::new(instance, incarnation, Life::Gone)
        };
        let own =
            stage.wires.iter().filter(|it| [it.channel.from, it.channel.to].contains(&instance));
        let assignment = Assignment {
            folder: self.launcher.folder(&stage.plan.label(instance)).into(),
            memory: self.launcher.memory(&stage.plan, instance, stage.instances.keys()),
            is_isolated: self.launcher.isolates(&stage.plan),
            wires: own.copied().collect(),
            neighbours: stage.instances.keys().copied().filter(|_| stage.plan.is_storm()).collect(),
            plan: stage.plan.clone(),
            board,
            instance,
            incarnation,
            attempt,
            awaits,
            finished,
        };
        member.stage = number;
        // Without checkpoints, an attempt outlasts a crash, and its counts and positions with it.
        match old.filter(|it| {
            is_running || !stage.plan.is_checkpointed() && it.attempt == report.attempt
        }) {
            Some(old) if is_running => (report.life, report.ready) = (old.life, old.ready),
            Some(old) => (report.positions, report.finished) = (old.positions, old.finished),
            None => member.reset(),
        }
        member.begin(report);
        if is_running {
            member.next = Some(assignment);
            member.interrupt();
            self.resume(board);
        } else {
            self.launch(board, assignment);
        }
        true
    }

    fn launch(&mut self, board: usize, assignment: Assignment) {
        let (Some(member), sender) = (self.members.get_mut(&board), self.sender.clone()) else {
            return;
        };
        member.board.finished.fetch_or(assignment.finished, SeqCst);
        (member.stage == self.active.0).then(|| member.mark(&self.active.2));
        let tell = Box::new(move |news| drop(sender.send(Input::News(board, news))));
        let crash = |error| {
            Life::Crashed(Crash {
                cause: format!("it can't be started: {error}"),
                ..Crash::default()
            })
        };
        let started =
            self.launcher.start(assignment, (self.arena.clone(), member.wanted.clone()), tell);
        let life = started.map_or_else(crash, Life::Running);
        member.report.iter_mut().for_each(|it| it.life = life.clone());
    }

    /// Gives an instance its next attempt, if it waits and there is one.
    fn resume(&mut self, board: usize) {
        let Some(member) = self.members.get_mut(&board).filter(|it| it.next.is_some()) else {
            return;
        };
        if let Some((answer, assignment)) =
            member.parked.take().and_then(|it| Some((it, member.next.take()?)))
        {
            member.reset();
            member.board.finished.store(assignment.finished, SeqCst);
            member.mark(&self.active.2);
            let _ = answer.send(assignment);
        }
    }

    /// Fetches files on a thread of its own, and then has the instance read them.
    fn preload(&mut self, instance: InstanceId, preload: Preload) {
        let Some((stage, board)) = self.stages.get(&preload.stage).zip(self.board_of(instance))
        else {
            return;
        };
        let is_free = |it: &&mut Member| it.fetching.as_ref().is_none_or(|it| it.is_finished());
        let Some(member) = self.members.get_mut(&board).filter(is_free) else { return };
        let names = Vec::from_iter(preload.files.iter().map(|it| it.name.clone()));
        *member.wanted.lock().expect("no panic under this lock") = Some(preload);
        let (folder, store) =
            (self.launcher.folder(&stage.plan.label(instance)), self.launcher.store.clone());
        let board = member.board.clone();
        let fetch = move || {
            // If one can't be had, the master asks again.
            if names.iter().all(|it| store.download(&folder, it).is_ok_and(|has| has)) {
                board.preload.store(true, SeqCst);
                board.give(Order::Checkpoint);
            }
        };
        member.fetching = std::thread::Builder::new().spawn(fetch).ok();
    }

    /// Takes news of the instance at a board, for the report with this number.
    pub fn hear(&mut self, board: usize, news: News, sequence: u64) {
        let is_own = !self.is_stopping
            && self.stages.values().any(|it| it.instances.values().any(|&it| it == board));
        let Some(member) = self.members.get_mut(&board) else { return };
        match news {
            News::Word(word, confirm) => {
                self.waiting
                    .extend(confirm.filter(|_| member.next.is_none()).map(|it| (sequence, it)));
                member.hear(word, sequence);
            }
            News::Rewound(answer) => {
                member.has_left(is_own.then_some(answer));
                self.resume(board);
            }
            News::Gone(mut crash) => {
                let reading = member.board.reading.swap(0, Relaxed).checked_sub(1);
                if let Some(crash) = &mut crash {
                    let stage = self.stages.get(&member.board.stage.load(SeqCst));
                    crash.tuple = stage.zip(reading).and_then(|(stage, ring)| {
                        take_tuple_in_hand(
                            &stage.plan,
                            &self.arena,
                            *stage.wires.get(ring)?,
                            &member.board,
                        )
                    });
                    crash.output_closed =
                        crash.cause.contains("Broken pipe") && process::stdout_is_closed();
                    if std::mem::take(&mut member.was_killed) {
                        crash.cause =
                            format!("it didn't answer a rewind for {PATIENCE:?}, and was killed");
                    }
                    let is_test = stage
                        .map(|it| &it.plan.settings)
                        .is_some_and(|it| it.crash_test || it.capture.is_some());
                    if is_test && crash.cause == KILLED {
                        crash.cause =
                            "its process was killed (SIGKILL), most likely by the test".to_owned();
                    }
                }
                member.has_left(None);
                let (next, has_crashed) =
                    (member.next.take().filter(|_| crash.is_none()), crash.is_some());
                member
                    .report
                    .iter_mut()
                    .for_each(|it| it.life = crash.take().map_or(Life::Gone, Life::Crashed));
                if let Some(assignment) = next {
                    member.reset();
                    self.launch(board, assignment);
                }
                let boards = self.members.keys().chain(self.stages.values().map(|it| &it.board));
                boards
                    .filter(|_| has_crashed)
                    .for_each(|&it| self.arena.boards()[it].doorbell.force());
            }
        }
    }
}
