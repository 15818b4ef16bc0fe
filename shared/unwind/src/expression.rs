//! DWARF expressions, as stack realignment, PLT stubs and signal frames use them.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Piece, Value};
use prof_protocol::raw::Ending;

use crate::registers::Register;

/// An expression can loop.
const MAX_OPERATIONS: u32 = 1000;

/// What an expression asks for.
pub(crate) enum Operand {
    Register(Register),
    Memory { address: u64, size: u8 },
}

pub(crate) fn evaluate(
    bytecode: &[u8],
    address_size: u8,
    initial: Option<u64>,
    fetch: &mut dyn FnMut(Operand) -> Result<u64, Ending>,
) -> Result<u64, Ending> {
    let encoding = Encoding { address_size, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(bytecode, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(initial) = initial {
        evaluation.set_initial_value(initial);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state {
            Ok(EvaluationResult::Complete) => break,
            Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                evaluation.resume_with_memory(Value::Generic(fetch(Operand::Memory { address, size })?))
            }
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let register = register.0.try_into().or(Err(Ending::BadUnwindInfo))?;
                evaluation.resume_with_register(Value::Generic(fetch(Operand::Register(register))?))
            }
            _ => return Err(Ending::BadUnwindInfo),
        };
    }
    match evaluation.as_result() {
        [Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Ending::BadUnwindInfo),
    }
}
