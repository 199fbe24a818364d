//! The product as users meet it: real processes, real signals, and a scripted provider and tools.
//!
//! A busy machine can cause an election at any moment, after which a model request or a safe tool may run once more.
//! So these tests wait on conditions, and count exactly only what no election may repeat.

mod asks;
mod backup;
mod cli;
mod conversations;
mod credentials;
mod data;
mod demo;
mod drain;
mod errors;
mod freeze;
mod http;
mod json;
mod kill;
mod load;
mod manage;
mod mcp;
mod membership;
mod model;
mod restart;
mod retention;
mod subagents;
mod task_tree;
mod upgrade;
mod watch;
mod world;
