//! A submitted topology of endless numbers, and what can be seen of it through the command.

use serde_json::Value;

use crate::harness::*;

pub struct Job<'a> {
    pub home: &'a Home,
    /// The options of every command.
    pub options: String,
}

pub fn pid(process: &Value) -> u32 {
    process["pid"].as_u64().unwrap() as u32
}

impl<'a> Job<'a> {
    pub fn submit(home: &'a Home, options: &str, words: &str) -> Self {
        home.ardea(&format!("submit @scenarios --set fault=slow {options} {words}")).expect(0, &[]);
        Self { home, options: options.to_owned() }
    }

    #[track_caller]
    pub fn ardea(&self, verb: &str, rest: &str) -> Ended {
        self.home.ardea(&format!("{verb} scenario {rest} {}", self.options)).expect(0, &[])
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.ardea("status", "--json").stdout).unwrap()
    }

    #[track_caller]
    pub fn until(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(|| {
            status = self.status();
            assert_ne!(status["state"], "failed", "{status:#}");
            condition(&status)
        });
        status
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.ardea("logs", "out").rows().iter().map(|row| row["n"].as_u64().unwrap()).collect()
    }

    /// Waits until it runs whole, and tuples have reached the sink since.
    #[track_caller]
    pub fn flows(&self) -> Value {
        let is_whole = |it: &Value| {
            it["state"] == "running"
                && it["instances"].as_array().unwrap().iter().all(|it| it["pid"].is_u64())
        };
        let written = |it: &Value| it["components"]["out"]["in"].as_u64().unwrap();
        let before = written(&self.until(is_whole));
        self.until(|it| is_whole(it) && written(it) > before + 500)
    }

    /// Ends the input a little further on, and checks that every number has arrived.
    #[track_caller]
    pub fn finish(&self) -> Vec<u64> {
        let count = self.numbers().into_iter().max().unwrap() + 1000;
        self.home.write("count", count.to_string());
        self.until(|it| it["state"] == "finished");
        let numbers = self.numbers();
        assert_covers(numbers.iter().copied().filter(|&n| n < count).collect(), count);
        until(|| self.home.processes().is_empty());
        numbers
    }
}

/// The processes of the containers and the instances.
pub fn workers(status: &Value) -> Vec<u32> {
    ["containers", "instances"]
        .iter()
        .flat_map(|it| status[it].as_array().unwrap())
        .map(pid)
        .collect()
}
