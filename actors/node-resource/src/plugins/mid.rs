//! Mid CPU and memory.

use headroom_model::{Bytes, MilliCpu, names};

use crate::{
    Decision, State,
    decision::Inputs,
    formula::{Both, MidTerms},
};

pub type Mid = Both<MidTerms<MilliCpu>, MidTerms<Bytes>>;

pub fn decide(_: &Inputs, decision: &mut Decision) {
    if decision.state == State::AwaitingUsage {
        return;
    }
    let colocation = &decision.colocation;
    let terms = |load| Mid { cpu: MidTerms::new(load, colocation), memory: MidTerms::new(load, colocation) };
    decision.mid = decision.load.as_ref().map(terms);
    decision.node.publish(names::MID_CPU, decision.mid.map(|mid| mid.cpu.amount.0));
    decision.node.publish(names::MID_MEMORY, decision.mid.map(|mid| mid.memory.amount.0));
}
