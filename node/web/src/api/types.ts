// The API's shapes. `npm run check` generates them from the node's openapi.json.

import type { components } from "../../generated/api";

type Schemas = components["schemas"];

export type Advert = Schemas["AdvertView"];
export type Attempt = Schemas["AttemptView"];
export type Candidate = Schemas["Candidate"];
export type Computer = Schemas["ComputerView"];
export type Estimate = Schemas["Estimate"];
export type Job = Schemas["JobView"];
export type Model = Schemas["ModelView"];
export type Overview = Schemas["Overview"];
export type ComputerChange = Schemas["ComputerChange"];
export type Joined = Schemas["Joined"];
export type Pairing = Schemas["Pairing"];
export type PairingState = Schemas["PairingState"];
export type TaskRequest = Schemas["TaskRequest"];
