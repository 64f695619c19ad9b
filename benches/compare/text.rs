//! Seeded text that stands in for charts.
//!
//! The constants are fitted to bitnami/charts, using zlib alone: its file sizes, how well it
//! compresses, and how little of that is owed to what neighbouring files share.

use std::collections::VecDeque;

/// The size that each share of the files stays under.
const SIZES: [(f64, f64); 7] =
    [(0.0, 150.0), (0.1, 715.0), (0.5, 2_100.0), (0.75, 4_900.0), (0.9, 26_000.0), (0.99, 200_000.0), (1.0, 900_000.0)];
const WORDS: usize = 2_500;
/// How many lines back a repeated passage may start.
const REACH: usize = 100;
/// The chance of a new line, against that of a repeated passage.
const NOVELTY: f64 = 0.56;
/// The chance that a repeated line has one word changed.
const VARIATION: f64 = 0.67;

/// The size of the file at `rank`, from 0 for the smallest to 1 for the largest.
pub fn size_at(rank: f64) -> usize {
    let above = SIZES.iter().position(|(share, _)| rank < *share).unwrap();
    let [(from, small), (to, large)] = [SIZES[above - 1], SIZES[above]];
    (small * (large / small).powf((rank - from) / (to - from))) as usize
}

#[derive(Clone)]
struct Line {
    depth: usize,
    /// A key, then its value.
    words: Vec<usize>,
}

pub struct Author {
    random: fastrand::Rng,
    vocabulary: Vec<String>,
    /// The newest first.
    recent: VecDeque<Line>,
}

impl Author {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let vocabulary = (0..WORDS).map(|_| (0..random.usize(3..11)).map(|_| random.lowercase()).collect()).collect();
        Self { random, vocabulary, recent: VecDeque::new() }
    }

    /// A number below `limit`, by Zipf's law.
    fn favouring_the_first(&mut self, limit: usize) -> usize {
        (limit as f64).powf(self.random.f64()) as usize - 1
    }

    fn passage(&mut self) -> Vec<Line> {
        if self.recent.len() < REACH || self.random.f64() < NOVELTY {
            let words = (0..self.random.usize(2..16)).map(|_| self.favouring_the_first(WORDS)).collect();
            return vec![Line { depth: self.random.usize(..5), words }];
        }
        let (start, length) = (self.favouring_the_first(REACH), self.random.usize(1..8));
        let repeat = |age: usize| {
            let mut line = self.recent[age].clone();
            if self.random.f64() < VARIATION {
                let changed = self.random.usize(1..line.words.len());
                line.words[changed] = self.favouring_the_first(WORDS);
            }
            line
        };
        (0..=start).rev().take(length).map(repeat).collect()
    }

    /// Whole lines, of at least `size` bytes.
    pub fn write(&mut self, size: usize) -> String {
        let mut text = String::new();
        while text.len() < size {
            for line in self.passage() {
                text += &"        "[..line.depth * 2];
                text += &self.vocabulary[line.words[0]];
                text += ":";
                for word in &line.words[1..] {
                    text += " ";
                    text += &self.vocabulary[*word];
                }
                text += "\n";
                self.recent.push_front(line);
            }
            self.recent.truncate(REACH);
        }
        text
    }
}
