use std::collections::BTreeMap;

pub struct Größe<const N: usize>([u64; N]);

impl<const N: usize> Größe<N> {
    #[inline(never)]
    fn total(&self, weigh: &dyn Fn(u64) -> u64) -> u64 {
        self.0.iter().map(|value| weigh(*value)).sum()
    }
}

#[no_mangle]
pub extern "C" fn tally(count: u64) -> u64 {
    let mut seen = BTreeMap::new();
    for value in 0..count {
        *seen.entry((value % 7, value % 3 == 0)).or_insert(0u64) += 1;
    }
    Größe([count, 2, 3]).total(&|value| value * seen.len() as u64)
}
