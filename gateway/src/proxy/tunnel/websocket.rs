//! Tracks the boundaries of WebSocket frames (RFC 6455, section 5.2), so that a Close frame can be put between two,
//! and tells messages from heartbeats.

/// The opcodes from this one up are those of control frames.
const CLOSE: u8 = 8;
const PING: u8 = 9;
const MAX_CONTROL_PAYLOAD: u64 = 125;
pub(super) const PING_TO_CALLER: &[u8] = &[0x89, 0];
/// A Close frame with code 1001, "going away", as a server sends it.
pub(super) const CLOSE_TO_CALLER: &[u8] = &[0x88, 2, 0x03, 0xe9];
/// The same Close frame as a client sends it. A client must mask its frames, and a mask of zeros changes nothing.
pub(super) const CLOSE_TO_INSTANCE: &[u8] = &[0x88, 0x82, 0, 0, 0, 0, 0x03, 0xe9];

#[derive(Default)]
pub(super) struct Frames {
    /// The bytes of the current frame's head, while that head is incomplete.
    head: Vec<u8>,
    payload_left: u64,
    pub(super) has_closed: bool,
    /// The payload's size in the largest data frame since this was last taken.
    pub(super) largest_message: u64,
    /// The masking key and the payload so far of the current frame, if it is a Ping.
    ping: Option<([u8; 4], Vec<u8>)>,
    /// The server's answer to the latest whole Ping frame.
    pub(super) pong: Vec<u8>,
}

impl Frames {
    /// Returns how many more bytes certainly belong to the current frame, which is 0 between frames.
    pub(super) fn left(&self) -> usize {
        usize::try_from(self.payload_left).unwrap_or(usize::MAX).max(usize::from(!self.head.is_empty()))
    }

    fn answer_whole_ping(&mut self) {
        if let Some((mask, payload)) = self.ping.take_if(|_| self.payload_left == 0) {
            let unmasked = payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key);
            self.pong = [0x8a, payload.len() as u8].into_iter().chain(unmasked).collect();
        }
    }

    pub(super) fn pass(&mut self, mut bytes: &[u8]) {
        while let Some((&first, rest)) = bytes.split_first() {
            if self.payload_left > 0 {
                let passed = self.left().min(bytes.len());
                self.payload_left -= passed as u64;
                self.ping.iter_mut().for_each(|(_, payload)| payload.extend(&bytes[..passed]));
                bytes = &bytes[passed..];
                self.answer_whole_ping();
                continue;
            }
            self.head.push(first);
            bytes = rest;
            if let Some(length) = payload_length(&self.head) {
                let (opcode, mask) = (self.head[0] & 0x0f, self.head.last_chunk().copied());
                self.has_closed |= opcode == CLOSE;
                self.largest_message = self.largest_message.max(if opcode < CLOSE { length } else { 0 });
                self.ping = mask.filter(|_| opcode == PING && length <= MAX_CONTROL_PAYLOAD).zip(Some(Vec::new()));
                self.payload_left = length;
                self.head.clear();
                self.answer_whole_ping();
            }
        }
    }
}

/// Returns the payload length of a frame, or `None` if its head is incomplete.
fn payload_length(head: &[u8]) -> Option<u64> {
    let (is_masked, short) = head.get(1).map(|byte| (byte & 0x80 != 0, byte & 0x7f))?;
    let long = head.get(2..2 + [2, 8].get(usize::from(short).wrapping_sub(126)).unwrap_or(&0))?;
    let length =
        if long.is_empty() { short.into() } else { long.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)) };
    (head.len() == 2 + long.len() + 4 * usize::from(is_masked)).then_some(length)
}

#[test]
fn boundaries_are_found_however_the_bytes_are_cut() {
    let medium = [&[0x82, 0xfe, 1, 0, 9, 9, 9, 9][..], &[0x88; 256]].concat();
    let long = [&[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0][..], &[0x88; 65536]].concat();
    for piece in [1, 3, 1000] {
        let mut frames = Frames::default();
        for frame in [&[0x89, 0][..], &medium, &long, CLOSE_TO_INSTANCE] {
            assert!(!frames.has_closed && frames.left() == 0);
            let mut left = frame.len();
            for bytes in frame.chunks(piece) {
                frames.pass(bytes);
                left -= bytes.len();
                assert!(frames.left() <= left && (frames.left() == 0) == (left == 0));
            }
        }
        assert!(frames.has_closed);
    }
}
