//! The routes of `sentinel web` that programs call, and the console's forms too.

mod access;
pub mod definitions;
mod events;
pub mod extensions;
mod guardrails;
mod machine;
mod memory;
mod metrics;
mod moving;
pub mod needs;
mod reviews;
mod runs;
mod trails;
mod upkeep;
mod workspace;

use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    access::register(routes);
    runs::register(routes);
    events::register(routes);
    needs::register(routes);
    reviews::register(routes);
    definitions::register(routes);
    extensions::register(routes);
    memory::register(routes);
    moving::register(routes);
    workspace::register(routes);
    guardrails::register(routes);
    trails::register(routes);
    machine::register(routes);
    upkeep::register(routes);
    metrics::register(routes);
}
