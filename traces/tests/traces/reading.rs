use std::io::{Cursor, Write};

use preheat_core::Duration;
use preheat_traces::Trace;

use crate::{read, read_with};

type Compress = fn(&[u8]) -> Vec<u8>;

const CALLS: &str = "HashOwner,HashApp,HashFunction,Trigger,1,2,3\no,app,f,http,0,1200,1\no,other,g,timer,2,0,0\n";
const DURATIONS: &str = "HashOwner,HashApp,HashFunction,Average,Count\no,app,f,250.5,9\no,other,g,0,2\n";
const MEMORY: &str = "HashOwner,HashApp,AverageAllocatedMb\no,app,300\n";
const FILES: [(&str, &str); 3] = [
    ("invocations_per_function_md.anon.d01.csv", CALLS),
    ("function_durations_percentiles.anon.d01.csv", DURATIONS),
    ("app_memory_percentiles.anon.d01.csv", MEMORY),
];

fn clean() -> Result<Trace, String> {
    Ok(read(&FILES, "").unwrap())
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn xz(content: &[u8]) -> Vec<u8> {
    liblzma::encode_all(content, 1).unwrap()
}

#[test]
fn the_three_files_are_joined() {
    let trace = clean().unwrap();
    let [f, g] = &trace.functions[..] else { panic!("{trace:?}") };
    assert_eq!((trace.minutes, &*f.name, &f.calls[..], f.memory_mb), (3, "f", &[(1, 1200), (2, 1)][..], Some(300.0)));
    assert_eq!(f.durations[0].1.average, Duration::from_micros(250_500));
    assert_eq!((g.durations[0].1.average, g.memory_mb), (Duration::from_millis(1), None));
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let changes: [fn(&str) -> String; 12] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.replace('\n', "\r"),
        |text| text.replace("2,0,0\n", "2,0,0\n,,Total,,2,1200,1\n"),
        |text| text.replace("\no,", "\n\"two\nlines\","),
        |text| text.replace(',', ";").replace('.', ",").replace("1200", "1.200"),
        |text| text.replace(',', "\t"),
        |text| text.replace("Hash", "HASH ").replace("Average", "average"),
        |text| format!("Exported, \"with care\n\n{}", text.replace('\n', "\n\n,,\n")),
        |text| text.replace(',', " , ").trim_end().to_owned(),
        |text| text.lines().map(|line| format!("\"{}\",\n", line.replace(',', "\",\""))).collect(),
        |text| text.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect(),
        |text| text.replace("1200", "\"1,200\"").replace("timer,2", "timer,2.0"),
    ];
    for change in changes {
        assert_eq!(read(&FILES.map(|(name, text)| (name, change(text))), ""), clean(), "{}", change(CALLS));
    }
    let utf16 = |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(read(&FILES.map(|(name, text)| (name.to_uppercase(), utf16(text))), ""), clean());
}

#[test]
fn compressed_files_and_archives_give_the_clean_result() {
    let bzip2 = |content: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    };
    let compressions: [Compress; 5] =
        [<[u8]>::to_vec, gzip, xz, bzip2, |content| zstd::encode_all(content, 1).unwrap()];
    let mut tar = tar::Builder::new(Vec::new());
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in FILES.into_iter().chain([("README.md", "About"), ("._invocations.csv", "clutter")]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, format!("data/{name}"), text.as_bytes()).unwrap();
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    let tar = tar.into_inner().unwrap();
    for compress in compressions {
        assert_eq!(read(&FILES.map(|(name, text)| (name, compress(text.as_bytes()))), ""), clean());
        assert_eq!(read(&[("archive", compress(&tar))], "archive"), clean());
    }
    assert_eq!(read(&[("archive", zip.finish().unwrap().into_inner())], "archive"), clean());
}

#[test]
fn days_follow_each_other_and_a_functions_rows_add_up() {
    let days = [
        ("invocations.d03.csv", "HashFunction,1439,1440\nf,1,0\nf,2,3\n"),
        ("invocations.d04.csv", "HashFunction,1,2\ng,0,4\n"),
    ];
    let trace = read(&days, "").unwrap();
    assert_eq!(trace.minutes, 4);
    assert_eq!(
        trace.functions.into_iter().map(|function| function.calls).collect::<Vec<_>>(),
        [vec![(0, 3), (1, 3)], vec![(3, 4)]]
    );
}

#[test]
fn functions_of_one_name_in_two_apps_stay_apart_and_one_called_sum_stays() {
    let files = [
        ("invocations.csv", "HashApp,HashFunction,1\nb,f,3\na,sum,3\na,f,4\n"),
        ("durations.csv", "HashApp,HashFunction,Average\na,f,10\nb,f,20\na,sum,30\n"),
    ];
    let functions = read(&files, "").unwrap().functions;
    let found: Vec<_> =
        functions.iter().map(|f| (&*f.name, f.calls[0].1, f.durations[0].1.average.as_micros())).collect();
    assert_eq!(found, [("a/f", 4, 10_000), ("b/f", 3, 20_000), ("sum", 3, 30_000)]);
}

#[test]
fn a_broken_file_gives_its_name_the_line_and_the_cause() {
    for (right, wrong, expected) in [
        ("1200", "many", r#"calls.csv, line 2: column "2": expected a whole number, found "many""#),
        ("1200", "-1", "line 2: column \"2\": expected a whole number of calls from 0 to 10000000"),
        ("1200", "99999999999", "line 2: column \"2\": expected a whole number of calls from 0 to 10000000"),
        ("1200", "", "line 2: column \"2\""),
        ("2,0,0\n", "2,0", "line 3: expected 7 columns, as in the header, found 6"),
        (",g,", ",,", "line 3: column \"HashFunction\": expected a name"),
        ("1,2,3", "1,2,4", "line 1: expected minute 3 next, found 4"),
        ("Trigger,1,", "Trigger,#REF!,", "line 2: column \"#REF!\": it is next to the minute columns"),
        ("http", "\"http", "line 2: a quote is not closed"),
        ("HashFunction", "Name", "calls.csv: expected an Azure Functions 2019 header"),
    ] {
        let message = read(&[("calls.csv", CALLS.replace(right, wrong))], "calls.csv").unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_incomplete_trace_is_refused() {
    let compressed = gzip(CALLS.as_bytes());
    assert!(
        read(&[("invocations.csv.gz", &compressed[..compressed.len() - 9])], "").unwrap_err().contains("cannot read")
    );
    for (names, expected) in
        [(["a.d01.csv", "a.d03.csv"], "minutes are missing"), (["a.csv", "a copy.csv"], "the same minutes")]
    {
        assert!(read(&names.map(|name| (name, CALLS)), "").unwrap_err().contains(expected));
    }
    assert!(
        read(&[("d01.csv", CALLS), ("d02.csv", "HashFunktion,1\n")], "").unwrap_err().contains("d02.csv: expected")
    );
    assert!(read(&FILES[1..], "").unwrap_err().contains("has no invocations file"));
    assert!(read(&FILES, "elsewhere").unwrap_err().contains("cannot read"));
}

#[test]
fn functions_are_picked_by_volatility_at_random_in_parts_and_by_name() {
    let rows = "a,once,0,1,0,0\na,spiky,0,0,90,0\na,steady,500,600,500,600\nb,spiky,9,0,0,9\nb,never,0,0,0,0\n";
    let files = [
        ("invocations.csv", format!("HashApp,HashFunction,1,2,3,4\n{rows}")),
        ("durations.csv", "HashFunction,Average\nonce,7\n".into()),
    ];
    let whole = read(&files, "").unwrap().functions;
    let names = |options: &str| {
        let picked = read_with(&files, "", options).unwrap().functions;
        assert!(picked.iter().all(|function| whole.contains(function)), "{options}");
        picked.iter().map(|function| function.name.to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names("--pick volatile:2"), "a/spiky b/spiky");
    assert_eq!([names("--pick part:1/2"), names("--pick part:2/2")], ["a/spiky once", "b/spiky steady"]);
    assert_eq!(names("--function once --function b/spiky"), "b/spiky once");
    let samples: std::collections::HashSet<_> =
        (0..20).map(|seed| names(&format!("--pick sample:2,seed={seed}"))).collect();
    assert!(samples.len() > 3 && samples.iter().all(|sample| sample.split(' ').count() == 2));
    assert_eq!(names("--pick sample:2"), names("--pick sample:2,seed=0"));
    assert!(read_with(&files, "", "--function absent").unwrap_err().contains(r#"no function "absent""#));
}

#[test]
fn a_part_of_a_trace_begins_where_it_was_cut() {
    let part = read(&FILES, "@1m..3m").unwrap();
    assert_eq!((part.minutes, part.first_minute % 60, &part.functions[0].calls[..]), (2, 1, &[(0, 1200), (1, 1)][..]));
    assert!(read(&FILES, "@3m..").unwrap_err().contains("leaves nothing of a trace of 3m"));
}

#[test]
fn an_average_duration_of_zero_or_less_is_replaced_by_the_median() {
    let files = [
        ("invocations.csv", "HashFunction,1\na,1\nb,1\nc,1\nd,1\ne,1\n"),
        ("durations.csv", "HashFunction,Average,percentile_Average_50\na,0,250\nb,-7,250\nc,,250\nd,40,250\ne,0,0\n"),
    ];
    let millis = |function: &preheat_traces::Function| function.durations[0].1.average.as_micros() / 1000;
    assert_eq!(Vec::from_iter(read(&files, "").unwrap().functions.iter().map(millis)), [250, 250, 250, 40, 1]);
}
