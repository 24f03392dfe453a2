#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tokenswarm_agent::fuzz::metrics(data));
