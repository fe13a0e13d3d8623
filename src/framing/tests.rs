use super::*;

type Decoded<T> = (Vec<T>, Result<(), FramingError>);

fn events(pieces: &[&[u8]], limit: usize) -> Decoded<String> {
    let mut decoder = SseDecoder::new(limit);
    let mut seen = Vec::new();
    let mut keep = |event: SseEvent<'_>| {
        seen.push(format!("{}|{}", event.name, event.data));
        Ok(())
    };
    let fed = pieces.iter().try_for_each(|piece| decoder.feed(piece, &mut keep));
    let outcome = fed.and_then(|()| decoder.finish(&mut keep));
    (seen, outcome)
}

fn lines(pieces: &[&[u8]], limit: usize) -> Decoded<String> {
    let mut decoder = LineDecoder::new(limit);
    let mut seen = Vec::new();
    let mut keep = |line: &str| {
        seen.push(line.to_owned());
        Ok(())
    };
    let fed = pieces.iter().try_for_each(|piece| decoder.feed(piece, &mut keep));
    let outcome = fed.and_then(|()| decoder.finish(&mut keep));
    (seen, outcome)
}

/// Decodes `input` whole, cut once at each byte and cut at all of them, which must all agree.
fn at_every_cut(
    decode: fn(&[&[u8]], usize) -> Decoded<String>,
    input: &[u8],
    limit: usize,
) -> Decoded<String> {
    let whole = decode(&[input], limit);
    for cut in 0..=input.len() {
        let (left, right) = input.split_at(cut);
        assert_eq!(decode(&[left, b"", right], limit), whole, "{} at {cut}", input.escape_ascii());
    }
    assert_eq!(decode(&input.chunks(1).collect::<Vec<_>>(), limit), whole);
    whole
}

#[test]
fn the_event_grammar_is_followed() {
    let cases: [(&str, &[&str]); 11] = [
        ("data: a\n\ndata: é🦀\n\n", &["|a", "|é🦀"]),
        ("event: x\r\ndata: a\r\ndata: b\r\n\r\ndata: c\r\n\r\n", &["x|a\nb", "|c"]),
        ("data: a\r\rdata: b\r\r", &["|a", "|b"]),
        ("data:a\n\ndata:  b: c\n\n", &["|a", "| b: c"]),
        ("\u{feff}data: a\n\ndata: \u{feff}\n\n", &["|a", "|\u{feff}"]),
        (": ping\n\ndata: : keep-alive\n\nother: 1\ndata: a\n\n", &["|a"]),
        ("event: ping\n\nevent: ping\ndata:\n\ndata\ndata\n\ndata: a\n\n", &["|a"]),
        ("data: a\ndata\ndata: b\n\n", &["|a\n\nb"]),
        ("data: a\n\ndata: last", &["|a", "|last"]),
        ("data: last\r", &["|last"]),
        ("", &[]),
    ];
    for (input, expected) in cases {
        let (seen, outcome) = at_every_cut(events, input.as_bytes(), 100);
        assert_eq!(seen, expected, "{input:?}");
        assert_eq!(outcome, Ok(()));
    }
}

#[test]
fn an_id_counts_only_once_its_event_is_complete() {
    let mut decoder = SseDecoder::new(100);
    let mut feed = |text: &str| {
        decoder.feed(text.as_bytes(), |_| Ok::<_, FramingError>(())).unwrap();
        (decoder.last_event_id().map(str::to_owned), decoder.retry())
    };
    let retry = Some(Duration::from_millis(500));
    assert_eq!(feed("id: 1\nretry: 500\ndata:\n\n"), (Some("1".into()), retry));
    assert_eq!(feed("retry: soon\nretry:\nid: 2\ndata: a\n"), (Some("1".into()), retry));
    assert_eq!(feed("\ndata: b\n\nid: \0\n\n"), (Some("2".into()), retry));
    assert_eq!(feed("id\n\n"), (None, retry));
}

#[test]
fn lines_skip_blanks_and_keep_a_last_one_without_its_newline() {
    let (seen, outcome) =
        at_every_cut(lines, "\u{feff}{\"é\":1}\r\n\n \r\na\rb\nlast".as_bytes(), 99);
    assert_eq!(seen, ["{\"é\":1}", "a\rb", "last"]);
    assert_eq!(outcome, Ok(()));
}

#[test]
fn the_limit_is_for_each_message_and_does_not_wait_for_its_end() {
    let too_large = Err(FramingError::TooLarge { limit: 10 });
    assert_eq!(at_every_cut(lines, b"0123456789\n0123456789\n", 10).1, Ok(()));
    assert_eq!(at_every_cut(lines, b"a\n0123456789x", 10), (vec!["a".into()], too_large.clone()));
    assert_eq!(at_every_cut(events, &b"data: 1234\n\n".repeat(5), 10).1, Ok(()));
    assert_eq!(at_every_cut(events, &b"data: 1234\n".repeat(3), 10).1, too_large);
    assert_eq!(SseDecoder::new(10).feed(&[b':'; 11], |_| Ok(())), too_large);
}

#[test]
fn broken_utf8_is_refused_rather_than_replaced() {
    assert_eq!(at_every_cut(events, b"data: \xff\n\n", 99).1, Err(FramingError::NotUtf8));
    assert_eq!(at_every_cut(lines, b"\xc3\n", 99).1, Err(FramingError::NotUtf8));
}

#[test]
fn a_callback_error_stops_decoding() {
    let mut calls = 0;
    let outcome = SseDecoder::new(99).feed(b"data: a\n\ndata: b\n\n", |_| {
        calls += 1;
        Err(FramingError::NotUtf8)
    });
    assert_eq!((calls, outcome), (1, Err(FramingError::NotUtf8)));
}

#[test]
fn random_input_decodes_the_same_wherever_it_is_cut() {
    let words =
        ["data:", "data: ", "event: ", "id: ", ":", "\n", "\n\n", "\r", "\r\n", "é🦀", "{}"];
    let mut delivered = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input: Vec<u8> = (0..24).flat_map(|_| rng.choice(words).unwrap().bytes()).collect();
        if seed % 10 == 0 {
            input.remove(rng.usize(..input.len()));
        }
        let limit = rng.usize(8..80);
        delivered += at_every_cut(events, &input, limit).0.len();
        delivered += at_every_cut(lines, &input, limit).0.len();
    }
    assert!(delivered > 300, "the inputs are too broken to test much");
}

#[test]
fn a_huge_event_in_small_pieces_leaves_no_big_buffer() {
    const SIZE: usize = 8 << 20;
    let input = format!("data: {}\n\n", "x".repeat(SIZE));
    let mut decoder = SseDecoder::new(2 * SIZE);
    let mut sizes = Vec::new();
    for piece in input.as_bytes().chunks(64) {
        let keep = |event: SseEvent<'_>| {
            sizes.push(event.data.len());
            Ok::<_, FramingError>(())
        };
        decoder.feed(piece, keep).unwrap();
    }
    assert_eq!(sizes, [SIZE]);
    assert!(decoder.lines.partial.capacity() + decoder.fields.data.capacity() < SIZE / 100);
}
