#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tokenswarm_files::fuzz(data);
});
