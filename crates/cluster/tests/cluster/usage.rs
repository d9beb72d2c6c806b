//! What the program says when it is used wrongly.

use std::net::TcpListener;

use crate::processes::{Process, Scheduler};
use crate::readings::Readings;

#[test]
fn flags_that_cannot_work_are_refused() {
    let refusals: [(&[&str], i32, &str); 5] = [
        (&["--warehouse", "w", "executor"], 2, "each load names its own"),
        (&["scheduler", "--catalog", "postgresql://127.0.0.1/db"], 2, "a scheduler opens no warehouse"),
        (&["executor", "--scheduler", "50050"], 2, "HOST:PORT"),
        (&["load", "--task-size", "0", "p", "f"], 2, "give a size"),
        (&["scheduler", "--listen", "0.0.0.0:0"], 1, "add --advertise"),
    ];
    for (args, code, message) in refusals {
        Process::start(args).exits(code).says(message);
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    Process::start(&["scheduler", "--listen", &address])
        .exits(1)
        .says(&format!("cannot listen on {address}"));
}

#[test]
fn a_load_says_what_is_missing() {
    let (readings, scheduler) = (Readings::empty(), Scheduler::start());
    let (_executor, warehouse) = (scheduler.executor(), &readings.shared.location);
    readings.write("page.html", "<!doctype html>");
    scheduler.load(warehouse, &["nothing", &readings.input]).exits(1).says("pipe nothing does not exist");
    scheduler.load(warehouse, &["readings_pipe", "-"]).exits(1).says("cannot read the stream stdin");
    scheduler
        .load(warehouse, &["readings_pipe", &readings.input])
        .exits(1)
        .says("page.html: it is XML or HTML");

    let Scheduler { process, address } = scheduler;
    process.kill();
    let load = ["--warehouse", warehouse, "load", "--scheduler", &address, "readings_pipe", &readings.input];
    Process::start(&load).exits(1).says(&format!("cannot reach a scheduler at {address}"));
}
