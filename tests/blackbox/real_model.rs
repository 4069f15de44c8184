//! A real model behind real servers. `scripts/real-model` starts them and runs these tests.

use std::env;

use sentinel_testkit::Run;

use crate::machine;

/// The model is small, so the test asks for one step and checks what Sentinel did with it.
fn writes_a_file(provider: &str, endpoint_variable: &str) {
    let endpoint = env::var(endpoint_variable).expect("run this test through `scripts/real-model`");
    let machine = machine();
    let unused =
        "edit_file: deny, list_dir: deny, search_files: deny, web_fetch: deny, ask_user: deny";
    machine.configure(&format!(
        "models: [{{name: real, provider: {provider}, model: smol, endpoint: '{endpoint}', context_tokens: 4096, max_output_tokens: 200}}]
max_steps: 2
tools: {{{unused}}}"
    ));
    let parked = machine
        .sentinel(&["run", "--json", "Use write_file to put the text hello in a.txt"])
        .run()
        .exits(3)
        .json();
    let id = parked["id"].as_str().unwrap();
    assert_eq!(machine.read("a.txt"), None);
    machine.sentinel(&["approve", id]).run().succeeds();
    machine.sentinel(&["resume", id]).run();
    println!("{}", machine.sentinel(&["show", id]).run().stdout);

    assert_eq!(machine.read("a.txt").unwrap().trim().to_lowercase(), "hello");
    let shown = machine.sentinel(&["show", id, "--json"]).run().json();
    let replies = shown["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|message| message["role"] == "assistant");
    assert_eq!(replies.count(), 2, "the server did not take the tool's result back");
    assert_eq!(machine.entries("outcome")[0]["status"], "ok");
    machine.sentinel(&["audit", "verify"]).run().succeeds();
}

#[test]
#[ignore = "needs the real model"]
fn through_llama_server_as_openai() {
    writes_a_file("openai", "REAL_MODEL_LLAMA");
}

#[test]
#[ignore = "needs the real model"]
fn through_llama_server_as_anthropic() {
    writes_a_file("anthropic", "REAL_MODEL_LLAMA");
}

#[test]
#[ignore = "needs the real model"]
fn through_ollama() {
    writes_a_file("ollama", "REAL_MODEL_OLLAMA");
}
