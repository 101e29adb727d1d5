//! The `ardea` command, with real processes.

mod chaos;
mod clicks;
mod conformance;
mod connectors;
mod dashboard;
mod faults;
mod files;
mod harness;
mod job;
mod kubernetes;
mod languages;
mod lifecycle;
mod multilang;
mod projects;
mod recovery;
mod resuming;
mod steps;
mod stores;
mod storm;
mod time;
mod update;
mod verify;
mod why;
mod wordcount;
mod yaml;
mod yarn;
