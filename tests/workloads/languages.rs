//! A generic method that is inlined into a function of a module.

mod physics {
    pub struct Body<T>(pub T);

    impl<T: Copy> Body<T> {
        #[inline(always)]
        pub fn advance(&self) {
            for _ in 0..100_000_000u32 {
                std::hint::black_box(self.0);
            }
        }
    }

    #[inline(never)]
    pub fn simulate() {
        Body(1u8).advance();
    }
}

fn main() {
    physics::simulate();
}
