//! Serving clones and fetches. Each request stands alone: the client repeats what was settled before.

use std::io::{BufReader, BufWriter, Read, Write};

use gix::ObjectId;

use super::pkt::{self, Band, Packet};
use super::shallow::{self, Plan};
use super::{Protocol, Refs, advertise};
use crate::export::{Encoding, Selection};
use crate::object::parse_id;
use crate::{Error, Result, Store};

/// What a client asks for, in either version of the protocol.
#[derive(Default)]
pub(super) struct Fetch {
    pub wants: Vec<ObjectId>,
    /// The commits that both sides have.
    pub common: Vec<ObjectId>,
    /// The commits whose parents the client lacks.
    pub shallow: Vec<ObjectId>,
    pub depth: Option<u32>,
    /// Whether `depth` counts from `shallow` instead of from `wants`.
    pub relative: bool,
    offered_haves: bool,
    done: bool,
    no_done: bool,
    side_band: bool,
    encoding: Encoding,
}

/// Answers `POST git-upload-pack`. Any commit in the store may be wanted, since main moves between two requests.
///
/// The response always has status 200: a failure is written to `out`, in the form that git shows to its user, and is
/// also returned, for the log.
pub fn upload_pack(
    store: &Store,
    refs: impl Fn(&str) -> Refs,
    protocol: Protocol,
    request: impl Read,
    out: impl Write,
) -> Result<()> {
    let mut response = Response { store, out: BufWriter::new(out), in_pack: false };
    let result = read_lines(request).and_then(|lines| match protocol {
        // Git sends a lone flush to try its credentials before a large request.
        _ if lines.is_empty() => Ok(()),
        Protocol::V0 => response.fetch_v0(&Fetch::parse(store, &lines)?),
        Protocol::V2 => match lines.iter().find_map(|line| line.strip_prefix("command=")) {
            Some("ls-refs") => advertise::list(store, refs, &lines, &mut response.out),
            Some("fetch") => response.fetch_v2(&Fetch { side_band: true, ..Fetch::parse(store, &lines)? }),
            _ => Err(Error::invalid("only the commands ls-refs and fetch are supported")),
        },
    });
    if let Err(error) = &result {
        let reason = pkt::plain(&error.to_string());
        if response.in_pack {
            Band(pkt::BAND_ERROR, &mut response.out).write_all(reason.as_bytes())?;
        } else {
            pkt::line(&mut response.out, format!("ERR {reason}"))?;
        }
    }
    response.out.flush()?;
    result
}

/// Every line says what it is, so the sections of a request need not be told apart.
fn read_lines(request: impl Read) -> Result<Vec<String>> {
    let (mut reader, mut lines) = (pkt::Reader::new(BufReader::new(request)), Vec::new());
    loop {
        match reader.next()? {
            Packet::Line(line) => lines.push(line),
            Packet::Delimiter | Packet::Flush => {}
            Packet::End => return Ok(lines),
        }
    }
}

impl Fetch {
    fn parse(store: &Store, lines: &[String]) -> Result<Self> {
        let mut fetch = Self::default();
        for line in lines {
            let mut words = line.split(' ');
            let (keyword, value) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            match keyword {
                "want" => {
                    fetch.wants.push(parse_id(value.as_bytes())?);
                    words.for_each(|capability| fetch.set(capability));
                }
                "have" => {
                    fetch.offered_haves = true;
                    fetch.common.extend(Some(parse_id(value.as_bytes())?).filter(|&id| store.is_commit(id)));
                }
                "shallow" => fetch.shallow.push(parse_id(value.as_bytes())?),
                "deepen" => {
                    let depth = value.parse().ok().filter(|&depth| depth > 0);
                    fetch.depth = Some(depth.ok_or_else(|| Error::invalid("the depth must be a positive number"))?);
                }
                "deepen-since" | "deepen-not" => {
                    return Err(Error::invalid("--shallow-since and --shallow-exclude are not supported; use --depth"));
                }
                flag => fetch.set(flag),
            }
        }
        match fetch.wants.iter().find(|&&want| !store.has(want)) {
            Some(&want) => Err(Error::missing(want)),
            None => Ok(fetch),
        }
    }

    fn set(&mut self, flag: &str) {
        match flag {
            "done" => self.done = true,
            "no-done" => self.no_done = true,
            "side-band-64k" => self.side_band = true,
            "thin-pack" => self.encoding.thin = true,
            "ofs-delta" => self.encoding.offsets = true,
            "deepen-relative" => self.relative = true,
            _ => {}
        }
    }
}

struct Response<'a, W> {
    store: &'a Store,
    out: W,
    in_pack: bool,
}

/// Clients offer their latest commits first, so in both versions the first round with a common commit is the last.
impl<W: Write> Response<'_, W> {
    fn fetch_v2(&mut self, fetch: &Fetch) -> Result<()> {
        if fetch.offered_haves && !fetch.done && fetch.common.is_empty() {
            pkt::line(&mut self.out, "acknowledgments")?;
            pkt::line(&mut self.out, "NAK")?;
            return Ok(self.out.write_all(pkt::FLUSH)?);
        }
        let (selection, plan) = self.plan(fetch)?;
        if fetch.offered_haves && !fetch.done {
            pkt::line(&mut self.out, "acknowledgments")?;
            fetch.common.iter().try_for_each(|id| pkt::line(&mut self.out, format!("ACK {id}")))?;
            pkt::line(&mut self.out, "ready")?;
            self.out.write_all(pkt::DELIMITER)?;
        }
        if fetch.depth.is_some() || !fetch.shallow.is_empty() {
            pkt::line(&mut self.out, "shallow-info")?;
            self.boundary(&plan)?;
            self.out.write_all(pkt::DELIMITER)?;
        }
        pkt::line(&mut self.out, "packfile")?;
        self.pack(fetch, selection, &plan)
    }

    fn fetch_v0(&mut self, fetch: &Fetch) -> Result<()> {
        let (selection, plan) = self.plan(fetch)?;
        if fetch.depth.is_some() {
            self.boundary(&plan)?;
            self.out.write_all(pkt::FLUSH)?;
        }
        fetch.common.iter().try_for_each(|id| pkt::line(&mut self.out, format!("ACK {id} common")))?;
        let last = fetch.common.last();
        if !fetch.done {
            if let Some(id) = last {
                pkt::line(&mut self.out, format!("ACK {id} ready"))?;
            }
            if fetch.offered_haves {
                pkt::line(&mut self.out, "NAK")?;
            }
            if last.is_none() || !fetch.no_done {
                return Ok(());
            }
        }
        pkt::line(&mut self.out, last.map_or("NAK".into(), |id| format!("ACK {id}")))?;
        self.pack(fetch, selection, &plan)
    }

    fn plan(&self, fetch: &Fetch) -> Result<(Selection, Plan)> {
        let mut selection = Selection::default();
        let wants = selection.add_tags(self.store, &fetch.wants)?;
        Ok((selection, shallow::plan(self.store, &wants, fetch)?))
    }

    fn boundary(&mut self, plan: &Plan) -> Result<()> {
        plan.shallow.iter().try_for_each(|id| pkt::line(&mut self.out, format!("shallow {id}")))?;
        Ok(plan.unshallow.iter().try_for_each(|id| pkt::line(&mut self.out, format!("unshallow {id}")))?)
    }

    fn pack(&mut self, fetch: &Fetch, mut selection: Selection, plan: &Plan) -> Result<()> {
        self.in_pack = true;
        if fetch.common.is_empty() && fetch.shallow.is_empty() && fetch.depth.is_none() {
            selection = self.store.select_clone(&fetch.wants, &plan.steps)?;
        } else {
            selection.add_commits(self.store, &plan.steps)?;
        }
        if !fetch.side_band {
            return selection.write(self.store, fetch.encoding, &mut self.out);
        }
        let band = BufWriter::with_capacity(pkt::BAND_BYTES_MAX, Band(pkt::BAND_DATA, &mut self.out));
        selection.write(self.store, fetch.encoding, band)?;
        Ok(self.out.write_all(pkt::FLUSH)?)
    }
}
