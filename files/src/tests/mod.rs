//! Files as people save them read like clean ones, and broken ones name their fault.

mod kinds;
mod whole_requests;

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fault::Fault;
use crate::read::{Keeper, read_source};
use crate::record::Record;
use crate::source::Source;
use crate::{Options, Role, Spool};

impl Keeper for Vec<Record> {
    fn keep(&mut self, record: Record) -> std::io::Result<()> {
        self.push(record);
        Ok(())
    }

    fn forget_all(&mut self) -> std::io::Result<()> {
        self.clear();
        Ok(())
    }
}

fn read_with(
    name: &str,
    bytes: &[u8],
    options: &Options,
) -> Result<(&'static str, Vec<Record>), String> {
    let mut records = Vec::new();
    let summary = read_source(&Source::Bytes(name, bytes), options, &mut records);
    summary
        .map(|summary| (summary.format.name(), records))
        .map_err(|Fault { line, cause }| format!("{}: {cause}", line.unwrap_or(0)))
}

/// Milliseconds from the first row, and the two lengths.
fn trace(name: &str, bytes: impl AsRef<[u8]>) -> Vec<(i64, u32, u32)> {
    let records = read_with(name, bytes.as_ref(), &Options::default())
        .unwrap()
        .1;
    let row = |record: &Record| {
        (
            (record.at_ns.unwrap() - records[0].at_ns.unwrap() + 500_000).div_euclid(1_000_000),
            record.prompt_tokens,
            record.output_tokens.unwrap(),
        )
    };
    records.iter().map(row).collect()
}

#[test]
fn every_spelling_of_a_trace_gives_the_same_rows() {
    for text in [
        "time,input,output\n10,1200,5\n11.5,30,7",
        "sep=;\nMy trace\n\n Output Tokens \
         ;TIMESTAMP;input_tokens;\r\n5;10,0;1.200;\r\n;;;\r\n7,0;11,5;30;\r\n",
        "arrival (ms)\tisl\tosl\r10 000\t1,200\t5\r# a remark\rarrival (ms)\tisl\tosl\r11 \
         500\t30\t7\r",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 \
         23:59:59.5000000,\"1,200\",5\n2023-11-17 00:00:01,30,7",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-10T12:00:00.5+02:00,1200,5\n\
         2024-05-10T10:00:02Z,30,7",
        "time|isl|osl\n12/11/2023 11:59:59.5 PM|1200|5\n13/11/2023 12:00:01 AM|30|7",
        "time;isl;osl\n01/02/2024 10:00:00,5;1200;5\n01/02/2024 10:00:02;30;7",
        "date,time,isl,osl\n31.12.23,23:59:59.5,1200,5\n01.01.24,0:00:01,30,7",
        "time,isl,osl\n\"Thu, 16 Nov 2023 18:15:46.5 GMT\",1200,5\n\"November 16, 2023 6:15:48 \
         pm\",30,7",
        "time,isl,osl\n1700000000000,1200,5\n1700000001500,30,7",
        "timestamp,prompt,completion_tokens\n1,1200,5\n2.5,30,7",
        "time,isl,osl\nFri May 10 13:45:00.5 2024,1200,5\n10/May/2024:13:45:02 +0000,30,7",
        "time,isl,osl\n2024-05-10 23:59:59.5,1200,5\n20240511000001,30,7",
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response \
         tokens\n19440110.0,a,43,x,1200,5\n19440111.5,b,2,x,30,7",
        "{\"timestamp\": 0, \"input_length\": 1200, \"output_length\": 5}\n\n{\"Output_Length\": \
         \"7\", \"timestamp\": 1500.0, \"input_length\": 30}",
        r#"{"timestamp": 1700000000, "input_length": 1200, "output_length": 5} {"timestamp": 1700000001.5, "input_length": 30, "output_length": 7}"#,
        "timestamp,isl,osl,hash_ids\n1700000000,1200,5,1\n1700000001.5,30,7,2",
        r#"{"time": "2024-05-10 23:59:59.5", "isl": 1200, "osl": 5} {"time": 20240511000001, "isl": 30, "osl": 7}"#,
        r#"{"date": "2023-12-31", "time": "23:59:59.5", "isl": 1200, "osl": 5} {"date": "2024-01-01", "time": "00:00:01", "isl": 30, "osl": 7}"#,
        "[\n {\"time\": 1, \"isl\": 1200,\n \"osl\": 5},\n {\"time\": 2.5, \"isl\": 30, \"osl\": \
         7},\n]",
    ] {
        assert_eq!(trace("", text), [(0, 1200, 5), (1500, 30, 7)], "{text}");
    }
}

#[test]
fn a_time_of_day_that_passes_midnight_is_refused_in_each_format() {
    let json =
        r#"{"time": "23:59:59", "isl": 9, "osl": 5} {"time": "00:00:01", "isl": 9, "osl": 5}"#;
    for text in ["time,isl,osl\n23:59:59,9,5\n00:00:01,9,5", json] {
        assert!(
            read_with("", text.as_bytes(), &Options::default())
                .unwrap_err()
                .contains("midnight"),
            "{text}"
        );
    }
}

#[test]
fn round_thousands_are_thousands_unless_every_count_has_three_decimals() {
    for text in [
        "time;isl;osl\n0;1,000;12,000\n1;2,500;7",
        "time\tisl\tosl\n0\t1.000\t12.000\n1\t2.500\t7",
    ] {
        assert_eq!(trace("", text), [(0, 1000, 12_000), (1000, 2500, 7)]);
    }
    assert_eq!(
        trace("", "time,isl,osl\n0.500,374.000,44.000"),
        [(0, 374, 44)]
    );
}

#[test]
fn each_kind_of_data_set_gives_its_prompts() {
    let hi = r#"{"messages":[{"role":"user","content":"Hi"}]}"#;
    for (name, text, format, fields, output) in [
        (
            "a.json",
            r#"[{"conversations": [{"from": "gpt", "value": "?"}, {"from": "human", "value": "Hi"}, {"from": "gpt", "value": "12345678"}]}]"#,
            "sharegpt",
            hi,
            Some(2),
        ),
        (
            "a",
            r#"{"url": "/v1/completions", "body": {"model": "m", "prompt": "Hi", "top_k": 3, "max_completion_tokens": 9}}"#,
            "openai_batch",
            r#"{"prompt":"Hi","top_k":3}"#,
            Some(9),
        ),
        (
            "a",
            r#"{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}"#,
            "json_prompts",
            hi,
            Some(9),
        ),
        (
            "a.csv",
            "id,Prompt\r\n1,\"a, \"\"b\"\"\r\nc\"\r\n",
            "csv_prompts",
            r#"{"prompt":"a, \"b\"\nc"}"#,
            None,
        ),
        (
            "a.csv",
            "instruction,input,output\nAdd,1 2,3",
            "csv_prompts",
            r#"{"prompt":"Add\n\n1 2"}"#,
            None,
        ),
        (
            "a",
            r#"{"instruction": "Add", "input": "1 2"}"#,
            "json_prompts",
            r#"{"prompt":"Add\n\n1 2"}"#,
            None,
        ),
        (
            "a",
            r#"{"instruction": "Add", "context": "1 2"}"#,
            "json_prompts",
            r#"{"prompt":"Add\n\n1 2"}"#,
            None,
        ),
        (
            "a",
            r#"{"instruction": "Hi", "input": ""}"#,
            "json_prompts",
            r#"{"prompt":"Hi"}"#,
            None,
        ),
        (
            "a.csv",
            "\u{feff}prompt\n00123",
            "csv_prompts",
            r#"{"prompt":"00123"}"#,
            None,
        ),
        (
            "a.txt",
            "\n[INST] Hi, text, there\n",
            "text",
            r#"{"prompt":"[INST] Hi, text, there"}"#,
            None,
        ),
    ] {
        let (found, records) = read_with(name, text.as_bytes(), &Options::default()).unwrap();
        assert_eq!(
            (
                found,
                records.len(),
                records[0].fields.as_str(),
                records[0].output_tokens
            ),
            (format, 1, fields, output)
        );
    }
}

#[test]
fn what_is_broken_or_ambiguous_names_its_line_and_cause() {
    let deep = format!("{{\"a\":{}", "[".repeat(100));
    let endless = format!("prompt\n\"{}", "x".repeat(17 << 20));
    for (name, text, words) in [
        ("a.csv", "", "0: it holds no request"),
        ("a.csv", "Title\nwhen,in,out\n1,2,3", "2: no header"),
        (
            "a.csv",
            "time,isl,osl\n1,2,3\n\n\n2,-4,3",
            "5: \"-4\" is not a count",
        ),
        ("a.csv", "time,isl,osl\n1,5,2,3", "2: it has 4 fields"),
        ("a.csv", "time,isl,osl\n1,2", "2: \"\" is not a count"),
        (
            "a.csv",
            "time,isl,osl\n#DIV/0!,2,3",
            "2: \"#DIV/0!\" is not a time",
        ),
        (
            "a.csv",
            "time,isl,osl\n15:46.7,2,3",
            "2: \"15:46.7\" is not a time",
        ),
        (
            "a.csv",
            "time,isl,osl\n2023-02-30 10:00,2,3",
            "is not a time",
        ),
        (
            "a.csv",
            "time,isl,osl\n01/02/2024 10:00,2,3\n01/03/2024 10:00,2,3",
            "--date-order",
        ),
        ("a.csv", "time;isl;osl\n1.250;2;3\n2.500;2;3", "--decimal"),
        (
            "a.csv",
            "time,isl,osl\n45422.5729,2,3\n45422.5736,2,3",
            "--time-unit days",
        ),
        (
            "a.csv",
            "time,isl,osl\n23:59:58,2,3\n00:00:01,2,3",
            "3: at \"00:00:01\" the time of day seems to pass midnight",
        ),
        (
            "a.csv",
            "date,time,isl,osl\n2024-05-10,86399,2,3\n2024-05-11,1,2,3",
            "pass midnight",
        ),
        ("a.csv", "time,isl,osl\n24-05-10 23:59,2,3", "four digits"),
        (
            "a.csv",
            "prompt\nfine\n\"open\nmore",
            "3: a quote is opened",
        ),
        ("a.csv", &endless, "over 16 MiB"),
        (
            "a.jsonl",
            "{\"prompt\": \"a\"}\n{\"prompt\": oops}",
            "2: the row that begins on line 2 isn't JSON",
        ),
        (
            "a.jsonl",
            "{\"prompt\": \"a\"}\n{\"prompt\": \"b",
            "2: the JSON is cut off",
        ),
        ("a.json", "[{\"prompt\": \"a\"},", "cut off"),
        ("a.jsonl", "{\"words\": \"a\"}", "--column"),
        ("a.jsonl", &deep, "nested over 64"),
        (
            "a.jsonl",
            &format!("{{\"messages\": [{}]}}", "{},".repeat(50_000)),
            "over 50,000 objects",
        ),
        (
            "a.jsonl",
            &format!("{{\"hash_ids\": [{}1]}}", "1,".repeat(500_001)),
            "over 500,000 values",
        ),
        (
            "a.csv",
            &format!("prompt,max_tokens\nhello,5{}\n", ",".repeat(500_000)),
            "over 500,000 values",
        ),
        ("a.xlsx", "PK\x03\x04", "workbook"),
    ] {
        let found = read_with(name, text.as_bytes(), &Options::default()).unwrap_err();
        assert!(found.contains(words), "{found}");
    }
}

#[test]
fn options_settle_what_a_file_cannot() {
    let columns = vec![
        (Role::Time, "When".into()),
        (Role::InputTokens, "in".into()),
        (Role::OutputTokens, "out".into()),
    ];
    let options = Options {
        columns,
        day_first: Some(false),
        ..Options::default()
    };
    let records = read_with(
        "a",
        b"when,in,out\n01/02/2024 10:00,2,3\n01/03/2024 10:00,2,3",
        &options,
    )
    .unwrap()
    .1;
    assert_eq!(
        [records[0].at_ns, records[1].at_ns],
        [1_704_189_600, 1_704_276_000].map(|seconds: i64| Some(seconds * 1_000_000_000))
    );
}

#[test]
fn a_text_far_shorter_than_its_stated_length_is_sent_only_if_asked() {
    for text in [
        "time,query,input_tokens,output_tokens\n0,q-1,4000,20",
        r#"{"time": 0, "prompt": "q-1", "input_tokens": 4000, "output_tokens": 20}"#,
        r#"{"time": 0, "messages": [{"role": "user", "content": "q-1"}], "input_tokens": 4000, "output_tokens": 20}"#,
    ] {
        let without = |role: Option<Role>| {
            let options = Options {
                columns: Vec::from_iter(role.map(|role| (role, "none".into()))),
                ..Options::default()
            };
            read_with("", text.as_bytes(), &options)
                .map(|(_, rows)| (rows[0].prompt_tokens, rows[0].fields.contains("q-1")))
        };
        assert_eq!(without(None), Ok((4000, false)), "{text}");
        let untimed = text.replace("time", "row");
        assert!(
            read_with("a.csv", untimed.as_bytes(), &Options::default())
                .unwrap_err()
                .contains("says 4000 input tokens")
        );
        assert_eq!(
            [
                without(Some(Role::Prompt)),
                without(Some(Role::InputTokens))
            ],
            [Ok((4000, false)), Ok((1, true))]
        );
    }
}

#[test]
fn a_named_column_keeps_the_unit_in_its_name() {
    for (name, nanos) in [
        ("sent_ms", 3e9),
        ("Sent (ms)", 3e9),
        ("sentMs", 3e9),
        ("sentMS", 3e9),
        ("SENT_US", 3e6),
        ("items", 3e12),
    ] {
        let options = Options {
            columns: vec![(Role::Time, name.into())],
            ..Options::default()
        };
        for text in [
            format!("{name},isl,osl\n3000,2,3"),
            format!(r#"{{"{name}": 3000, "isl": 2, "osl": 3}}"#),
        ] {
            assert_eq!(
                read_with("", text.as_bytes(), &options).unwrap().1[0].at_ns,
                Some(nanos as i64),
                "{text}"
            );
        }
    }
    let options = Options {
        columns: vec![(Role::Time, "TS".into())],
        ..Options::default()
    };
    let at_ns = read_with("", b"TS,isl,osl\n1700000000000,2,3", &options)
        .unwrap()
        .1[0]
        .at_ns;
    assert_eq!(at_ns, Some(1_700_000_000_000_000_000), "its S is no unit");
}

fn saved(text: &str, line_end: &str, encoding: u8, is_zipped: bool) -> Vec<u8> {
    let text = format!(
        "{}{}",
        if encoding % 2 == 1 { "\u{feff}" } else { "" },
        text.replace('\n', line_end)
    );
    let bytes: Vec<u8> = match encoding / 2 {
        0 => text.into(),
        1 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    };
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&bytes).unwrap();
    if is_zipped {
        zipped.finish().unwrap()
    } else {
        bytes
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn any_trace_comes_back_in_order_however_it_was_saved(
        rows in prop::collection::vec((0..200u64, 1..200_000u32, 0..50u32), 1..80),
        separator in prop::sample::select(vec![",", ";", "\t", "json"]),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r", "\n\n"]),
        encoding in 0..6u8,
        is_zipped: bool,
    ) {
        let line = |(at, input, output): &(u64, u32, u32)| match separator {
            "json" => format!("{{\"timestamp\": {}, \"input_length\": {input}, \"output_length\": \
                 {output}}}\n", at * 250),
            ";" => format!("{},{:02};{input};{output}\n", at / 4, at % 4 * 25),
            _ => format!("{}{separator}{input}{separator}{output}\n", *at as f64 / 4.0),
        };
        let header = if separator == "json" { String::new() } else { ["time", "isl", "osl\n"].join(separator) };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, saved(&(header + &rows.iter().map(line).collect::<String>()), line_end, encoding, is_zipped)).unwrap();
        let (spool, summary) = Spool::load(file.path(), &Options::default(), &std::env::temp_dir()).unwrap();

        let first = rows.iter().map(|row| row.0).min().unwrap();
        let mut expected: Vec<_> = rows.iter().filter(|row| row.2 > 0).map(|row| ((row.0 - first) * 250_000_000, row.1, row.2)).collect();
        expected.sort_by_key(|row| row.0);
        let found = spool.sessions(|_| true).map(Result::unwrap).map(|row| (Spool::time(&row, &summary), row.turns[0].prompt_tokens, row.turns[0].max_tokens));
        prop_assert_eq!(found.collect::<Vec<_>>(), expected);
        prop_assert_eq!(summary.input_tokens, rows.iter().map(|row| u64::from(row.1)).sum::<u64>());
    }

    #[test]
    fn no_text_is_taken_for_more_rows_than_it_has_lines(text in "(time,isl,osl\n)?[0-9:.,;/T+ \"\né-]{0,60}") {
        let rows = read_with("", text.as_bytes(), &Options::default()).map(|found| found.1.len());
        prop_assert_eq!(crate::fuzz(text.as_bytes()), rows.is_ok());
        prop_assert!(rows.unwrap_or(0) <= text.lines().count());
    }
}
